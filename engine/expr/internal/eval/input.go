package eval

import (
	"fmt"
	"time"
	"unsafe"

	"wasmrouter/engine/expr/internal/content"
	"wasmrouter/engine/expr/internal/rawjson"
	"wasmrouter/engine/message"
)

// Input is one message as expressions and templates see it. It decodes and validates the body, and
// converts the headers, at most once and only when they are read. One goroutine uses it at a time.
type Input struct {
	message *message.Message
	death   *message.Death
	parked  *Parked
	// now is in Unix nanoseconds, or 0 until it is asked for.
	now int64

	headers value
	stage   bodyStage
	// err is why the body did not get beyond its stage.
	err      error
	text     string
	mark     *content.Mark
	document rawjson.Value
	// container is the body's list or object, which keeps its index between expressions.
	container value
}

// bodyStage is how far the body has been read.
type bodyStage uint8

const (
	unread bodyStage = iota
	decoded
	validated
)

// notJSONError says where a body stops being JSON. It may quote a character.
type notJSONError struct{ cause error }

const notJSON = "the body is not JSON"

func (e *notJSONError) Error() string { return fmt.Sprintf("%s: %v", notJSON, e.cause) }

// NewInput prepares a message, which must not change while the Input is in use. Death may be nil.
func NewInput(m *message.Message, death *message.Death) *Input {
	return &Input{message: m, death: death}
}

// Parked is what a record says about a parked message.
type Parked struct {
	Reason        message.Reason
	Detail, Route string
	Attempts      int
	// Now, if set, is what now() gives.
	Now time.Time
}

// NewParkedInput is NewInput for a condition from CompileParkedCondition.
func NewParkedInput(m *message.Message, death *message.Death, parked Parked) *Input {
	in := &Input{message: m, death: death, parked: &parked}
	if !parked.Now.IsZero() {
		in.now = parked.Now.UnixNano()
	}
	return in
}

// Message returns the message, which the caller must not change.
func (in *Input) Message() *message.Message { return in.message }

// Death returns nil unless the message is a dead letter.
func (in *Input) Death() *message.Death { return in.death }

// ContentEncoding returns the content_encoding property, or else the Content-Encoding header.
func ContentEncoding(m *message.Message) string {
	if m.Properties.ContentEncoding != "" {
		return m.Properties.ContentEncoding
	}
	for i := range m.Headers {
		if header := &m.Headers[i]; message.ContentEncoding.IsHeader(header.Name) {
			return header.Value.String()
		}
	}
	return ""
}

// Text returns the body after its content encoding and its byte-order mark. An error does not quote the body.
func (in *Input) Text() (string, error) {
	if in.stage == unread && in.err == nil {
		in.err = in.decode()
	}
	if in.stage == unread {
		return "", in.err
	}
	return in.text, nil
}

func (in *Input) decode() error {
	plain, err := content.Decompress(ContentEncoding(in.message), in.message.Body)
	if err != nil {
		return err
	}
	text, mark, err := content.Decode(plain)
	if err != nil {
		return fmt.Errorf("the body is not the text that its byte-order mark declares: %w", err)
	}
	in.text, in.mark, in.stage = unsafe.String(unsafe.SliceData(text), len(text)), mark, decoded
	return nil
}

// Document returns the part of Text that is valid JSON, without the white space around it.
// It is "" for an empty body. An error may quote a character of the body.
func (in *Input) Document() (rawjson.Value, error) {
	if _, err := in.Text(); err != nil {
		return "", err
	}
	if in.stage == decoded && in.err == nil {
		in.err = in.validate()
	}
	return in.document, in.err
}

func (in *Input) validate() error {
	if in.text != "" {
		document, err := rawjson.ParseText(in.text)
		if err != nil {
			return &notJSONError{err}
		}
		in.document = document
	}
	in.stage = validated
	return nil
}

// EncodeLikeBody turns UTF-8 text into a body with the byte-order mark and the compression that this one has.
func (in *Input) EncodeLikeBody(text []byte) ([]byte, error) {
	if _, err := in.Text(); err != nil {
		return nil, err
	}
	marked, err := in.mark.Encode(text)
	if err != nil {
		return nil, err
	}
	return content.Compress(ContentEncoding(in.message), marked)
}
