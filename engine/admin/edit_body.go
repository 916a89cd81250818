package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/operation"
)

// MaxEditedBody bounds the text that PlanEdit takes, in bytes.
const MaxEditedBody = 64 << 20

// These say that PlanEdit has nothing to send.
var (
	ErrBodyUnchanged = errors.New("the body is unchanged")
	ErrBodyEmpty     = errors.New("the edited body is empty")
)

// EditableBody is the body of a parked message as a person edits it.
type EditableBody struct {
	// Text is the body after its content encoding and its byte-order mark. It need not be UTF-8.
	Text string
	// IsJSON means that it is a JSON object or list, so that an edit must be JSON too.
	IsJSON bool

	input *expr.Input
}

// BodyToEdit returns the body of a parked message. It first makes the checks of PlanEdit and Run that need no new body, so that nobody edits in vain.
func (a *Admin) BodyToEdit(ctx context.Context, id uint64, way Way, options OperationOptions) (*EditableBody, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	body, err := a.editableBody(ctx, id, way)
	if err != nil {
		return nil, err
	}
	report, err := openReport(options.Report)
	if err != nil {
		return nil, err
	}
	report.close()
	return body, nil
}

func (a *Admin) editableBody(ctx context.Context, id uint64, way Way) (*EditableBody, error) {
	record, err := a.ParkedRecord(ctx, id)
	if err != nil {
		return nil, err
	}
	if record.Death != nil && record.Death.Gone {
		return nil, fmt.Errorf("parked record %d has no body to edit: its stream no longer had the message", id)
	}
	if _, err := a.findMessageRoute(record.Route); err != nil && way.Through == "" {
		return nil, Usagef("%w, but record %d is of that route: if it was renamed, add --through NEW_NAME", err, id)
	}
	if _, err := a.sendingRoute(record.Route, Changes{Way: way}.repair()); err != nil {
		return nil, err
	}
	in := expr.NewInput(record.Message, nil)
	text, err := in.Text()
	if err != nil {
		return nil, fmt.Errorf("the body of parked record %d cannot be edited: %w", id, err)
	}
	document, err := in.Document()
	isJSON := err == nil && document != "" && (document[0] == '{' || document[0] == '[')
	return &EditableBody{Text: text, IsJSON: isJSON, input: in}, nil
}

// PlanEdit plans the redrive of one parked message with a new body. saved is an EditableBody's Text as an editor or a form gives it
// back. The body that is sent has the original's compression and byte-order mark. DryRun shows the difference.
func (a *Admin) PlanEdit(ctx context.Context, id uint64, saved []byte, way Way, options OperationOptions) (*PlannedOperation, error) {
	original, err := a.editableBody(ctx, id, way)
	if err != nil {
		return nil, err
	}
	text, err := original.accept(saved)
	if err != nil {
		return nil, err
	}
	body, err := original.input.EncodeLikeBody([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("the edited body cannot be encoded as the original is: %w", err)
	}
	repair := Changes{Way: way}.repair()
	repair.BodySHA256 = sha256Hex([]byte(text))
	p, err := a.planParked(ctx, operation.Edit, Selectors{IDs: []uint64{id}}, repair, options)
	if err != nil {
		return nil, err
	}
	if p.Repair.BodySHA256 != repair.BodySHA256 {
		return nil, Usagef("operation %s has another body: use another --op", p.ID)
	}
	p.edit = func(_ context.Context, m *message.Message, _ *message.Death) ([]*message.Message, error) {
		edited := new(*m)
		edited.Body = body
		return []*message.Message{edited}, nil
	}
	return p, nil
}

// accept returns the text to send for what was saved.
func (b *EditableBody) accept(saved []byte) (string, error) {
	if len(saved) > MaxEditedBody {
		return "", Usagef("the edited body has more than %d MiB", MaxEditedBody>>20)
	}
	in := expr.NewInput(&message.Message{Body: saved}, nil)
	text, err := in.Text()
	if err != nil {
		return "", Usagef("the edited body cannot be read: %w", err)
	}
	text = b.withOwnLineEnds(text)
	switch {
	case text == b.Text:
		return "", ErrBodyUnchanged
	case strings.TrimSpace(text) == "":
		return "", ErrBodyEmpty
	}
	if _, err := in.Document(); err != nil && b.IsJSON {
		return "", Usagef("the original is JSON, and after the edit %w", err)
	}
	return text, nil
}

// withOwnLineEnds undoes what editors and forms do unasked: they change every line end, and end the last line. A binary body is left as it is saved.
func (b *EditableBody) withOwnLineEnds(text string) string {
	if strings.Contains(b.Text, "\x00") {
		return text
	}
	if !strings.Contains(b.Text, "\r") {
		text = strings.ReplaceAll(text, "\r\n", "\n")
	}
	switch {
	case strings.HasSuffix(b.Text, "\n"):
		return text
	case strings.HasSuffix(text, "\r\n") && !strings.HasSuffix(b.Text, "\r"):
		return strings.TrimSuffix(text, "\r\n")
	default:
		return strings.TrimSuffix(text, "\n")
	}
}
