package edit

import (
	"errors"
	"slices"
	"strings"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/expr/internal/rawjson"
	"wasmrouter/engine/message"
)

// editBody gives m its new body, in the content_encoding that m has by now.
func (a *application) editBody(m *message.Message) error {
	if a.wholeBody != nil {
		return a.replaceBody(m)
	}
	if a.editor != nil {
		if err := a.editFields(m); err != nil {
			return err
		}
	}
	return recode(m, expr.ContentEncoding(a.in.Message()))
}

func (a *application) editFields(m *message.Message) error {
	text, err := a.in.Text()
	if err != nil {
		return failure(a.fields[0].String()+": "+err.Error(), nil) // This error does not quote the body.
	}
	if _, err := a.in.Document(); err != nil {
		return failure(a.fields[0].String()+" needs a JSON body", err)
	}
	// The size of a compressed body says too little about the values that can be copied from it.
	a.room += max(0, len(text)-len(m.Body))
	limit := a.room
	values, err := a.fieldValues()
	if err != nil {
		return err
	}
	edited, err := a.runEditor(text, values, limit)
	if err != nil || edited == nil {
		return err
	}
	m.Body, err = a.in.EncodeLikeBody(edited)
	if err != nil {
		return failure("the edited body cannot be encoded", err)
	}
	return nil
}

// fieldValues evaluates the expression of each field that is set.
func (a *application) fieldValues() ([]rawjson.Value, error) {
	values := make([]rawjson.Value, len(a.fields))
	for i, r := range a.fields {
		if r.removes() {
			continue
		}
		result, err := r.expression.Eval(a.in)
		if err != nil {
			return nil, r.failed(err)
		}
		value, err := result.AppendJSON(nil)
		if err != nil {
			return nil, r.failed(err)
		}
		if err := a.take(r, len(value)); err != nil {
			return nil, err
		}
		values[i] = rawjson.Value(value)
	}
	return values, nil
}

// runEditor returns nil if no byte changes.
func (a *application) runEditor(text string, values []rawjson.Value, limit int) ([]byte, error) {
	edited, err := a.editor.Apply(text, values, limit)
	if err == nil {
		return edited, nil
	}
	if wrong, ok := errors.AsType[*rawjson.PathError](err); ok {
		return nil, failure(a.fields[wrong.Edit].String()+": "+Path{steps: wrong.At}.String()+" "+wrong.Problem, nil)
	}
	return nil, failure(tooLarge, nil)
}

func (a *application) replaceBody(m *message.Message) error {
	body, err := a.newBody()
	if err != nil {
		return err
	}
	if a.editor != nil {
		if _, err := rawjson.Parse(body); err != nil && len(body) > 0 {
			return failure(a.fields[0].String()+": the text that set.body gives is not JSON", err)
		}
		trimmed, err := a.runEditor(string(body), nil, len(body))
		if err != nil {
			return err
		}
		if trimmed != nil {
			body = trimmed
		}
	}
	if encoding := expr.ContentEncoding(m); !isKnownEncoding(encoding) {
		if encoding != expr.ContentEncoding(a.in.Message()) {
			return unknownEncoding(encoding)
		}
		// It described the old body.
		m.Properties.ContentEncoding = ""
		removeHeaders(m, message.ContentEncoding.IsHeader)
	}
	return compress(m, body)
}

func (a *application) newBody() ([]byte, error) {
	r := a.wholeBody
	result, err := r.expression.Eval(a.in)
	if err != nil {
		return nil, r.failed(err)
	}
	if result.IsNil() {
		// A body of null would be published, and the source acked, with all of the message's content gone.
		return nil, failure(r.String()+": the value is missing or null", nil)
	}
	if text, isText := result.AsText(); isText {
		return []byte(text), a.take(r, len(text))
	}
	body, err := result.AppendJSON(nil)
	if err != nil {
		return nil, r.failed(err)
	}
	return body, a.take(r, len(body))
}

// recode takes m's body from an earlier content_encoding to the one that m has.
func recode(m *message.Message, earlier string) error {
	wanted := expr.ContentEncoding(m)
	switch {
	case strings.EqualFold(earlier, wanted):
		return nil
	case !isKnownEncoding(earlier):
		return unknownEncoding(earlier)
	case !isKnownEncoding(wanted):
		return unknownEncoding(wanted)
	}
	plain, err := expr.Decompress(earlier, m.Body)
	if err != nil {
		return failure("content_encoding cannot change, because the body cannot be decompressed", err)
	}
	return compress(m, plain)
}

func compress(m *message.Message, plain []byte) (err error) {
	m.Body, err = expr.Compress(expr.ContentEncoding(m), plain)
	if err != nil {
		return failure("the edited body cannot be compressed", err)
	}
	return nil
}

// plainEncodings say that a body is not compressed. Spring and Celery put the character set in content_encoding.
var plainEncodings = []string{"", "identity", "binary", "utf-8", "utf8"}

const knownEncodings = "gzip, deflate, zstd, identity, binary and utf-8"

func isKnownEncoding(encoding string) bool {
	return expr.IsCompressed(encoding) || slices.Contains(plainEncodings, strings.ToLower(encoding))
}

func unknownEncoding(encoding string) *message.Failure {
	return failure("content_encoding can change only between "+knownEncodings, errors.New("found "+encoding))
}
