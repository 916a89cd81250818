package console

import (
	"context"
	"net/http"
	"strings"
	"unicode/utf8"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/message"
	"wasmrouter/engine/operation"
	"wasmrouter/engine/parking"
)

const (
	maxShownBytes = 64 << 10
	// maxEditedBytes is about as much as a browser can edit at ease.
	maxEditedBytes = 1 << 20
)

var (
	messageTemplate = parsePage("message")
	editTemplate    = parsePage("edit")
)

type messageData struct {
	*parking.Record
	Body       admin.BodyView
	Properties []message.Header
}

func (s *Server) record(r *http.Request) (*parking.Record, error) {
	id, err := recordID(r)
	if err != nil {
		return nil, err
	}
	return s.service.Admin(new(admin.Activity)).ParkedRecord(r.Context(), id)
}

func (s *Server) messagePage(w http.ResponseWriter, r *http.Request) {
	f := s.frame(r, parkedSection, "Parked message "+r.PathValue("id"))
	servePage(w, r, messageTemplate, f, func(context.Context, *admin.Activity) (data messageData, err error) {
		data.Record, err = s.record(r)
		if err != nil {
			return data, err
		}
		data.Body = admin.ViewBody(data.Message, maxShownBytes)
		for i, name := range message.PropertyNames() {
			if value, ok := data.Message.Properties.Get(message.Property(i)); ok {
				data.Properties = append(data.Properties, message.Header{Name: name, Value: value})
			}
		}
		return data, nil
	})
}

type editData struct {
	ID uint64
	// Text is the body as it is being edited.
	Text string
	// Confirmation is nil until an edit has been previewed. Mistake is why one could not be.
	Confirmation *confirmation
	Mistake      string
}

// editPage shows the body to edit, and after a POST what the edit would change. It sends nothing itself.
func (s *Server) editPage(w http.ResponseWriter, r *http.Request) {
	f, p := s.frame(r, parkedSection, "Edit parked message "+r.PathValue("id")), formParams(r)
	servePage(w, r, editTemplate, f, func(ctx context.Context, activity *admin.Activity) (data editData, err error) {
		data.ID, err = recordID(r)
		switch {
		case err != nil:
			return data, err
		case p.err != nil:
			return data, p.err
		case r.Method != http.MethodPost:
			data.Text, err = s.textToEdit(ctx, data.ID)
			return data, err
		}
		// Whatever goes wrong, the page keeps what was typed.
		data.Text = p.Get("body")
		request := admin.Request{Verb: operation.Edit, Selectors: admin.Selectors{IDs: []uint64{data.ID}}, Body: []byte(data.Text), Indented: true}
		data.Confirmation, err = s.confirm(ctx, request, activity)
		if err != nil {
			data.Mistake = classify(err).Detail
		}
		return data, nil
	})
}

func (s *Server) textToEdit(ctx context.Context, id uint64) (string, error) {
	body, err := s.service.Admin(new(admin.Activity)).BodyToEdit(ctx, id, admin.Way{}, admin.OperationOptions{})
	if err != nil {
		return "", err
	}
	// A browser would change such a body: it drops NUL, and writes every line end in the same way.
	plain := strings.ReplaceAll(body.Text, "\r\n", "")
	hasMixedLineEnds := strings.Contains(plain, "\r") || plain != body.Text && strings.Contains(plain, "\n")
	if len(body.Text) > maxEditedBytes || !utf8.ValidString(body.Text) || strings.Contains(body.Text, "\x00") || hasMixedLineEnds {
		return "", admin.Usagef("this body is binary, has mixed line ends or is larger than %d MiB, so edit it with: router parked edit %d", maxEditedBytes>>20, id)
	}
	if indented := body.Indented(); len(indented) <= maxEditedBytes {
		return indented, nil
	}
	return body.Text, nil
}
