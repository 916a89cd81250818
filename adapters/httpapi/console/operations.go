package console

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/operation"
)

const (
	operationsPerPage = 50
	progressRefresh   = 1000
)

var (
	historyTemplate   = parsePage("history")
	operationTemplate = parsePage("operation")
)

// journal is the operations that can be read, newest first.
type journal struct {
	Operations []operation.Operation `json:"operations"`
	// Unreadable says what is wrong with the others, if there are any.
	Unreadable string `json:"unreadable,omitempty"`
}

func (s *Server) readJournal(ctx context.Context) (journal, error) {
	all, err := s.service.Admin(new(admin.Activity)).Operations(ctx)
	slices.Reverse(all)
	if err != nil && len(all) > 0 {
		return journal{all, err.Error()}, nil
	}
	return journal{Operations: append([]operation.Operation{}, all...)}, err
}

type historyData struct {
	journal
	Pager pager
}

func (s *Server) historyPage(w http.ResponseWriter, r *http.Request) {
	f := s.frame(r, historySection, "History")
	f.Refresh = causesRefresh
	servePage(w, r, historyTemplate, f, func(ctx context.Context, _ *admin.Activity) (data historyData, err error) {
		data.journal, err = s.readJournal(ctx)
		data.Operations, data.Pager = pageOf(f, data.Operations, operationsPerPage)
		return data, err
	})
}

func (s *Server) operationPage(w http.ResponseWriter, r *http.Request) {
	f := s.frame(r, historySection, r.PathValue("op"))
	f.Refresh = progressRefresh
	servePage(w, r, operationTemplate, f, func(context.Context, *admin.Activity) (*admin.OperationView, error) { return s.apiOperation(r) })
}

func showOperation(w http.ResponseWriter, r *http.Request, id string) {
	http.Redirect(w, r, "/operations/"+url.PathEscape(id), http.StatusSeeOther)
}

// startForm leads to the operation's own page, which also says why one could not begin.
func (s *Server) startForm(w http.ResponseWriter, r *http.Request) {
	p := formParams(r)
	request := p.startRequest(r)
	if p.err != nil {
		s.fail(w, r, p.err)
		return
	}
	id, err := s.service.Start(r.Context(), request)
	if id == "" {
		s.fail(w, r, err)
		return
	}
	showOperation(w, r, id)
}

func (s *Server) cancelForm(w http.ResponseWriter, r *http.Request) {
	if err := s.service.Cancel(r.Context(), r.PathValue("op")); err != nil {
		s.fail(w, r, err)
		return
	}
	showOperation(w, r, r.PathValue("op"))
}
