package export

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
)

// Body is the fields of a line that hold a message's body.
type Body struct {
	// JSON is the body once more, if it is JSON that jq passes on without loss.
	JSON json.RawMessage `json:"body_json,omitempty"`
	// Checksum is that of the JSON as it was exported. If the two forms differ later, it tells which was edited.
	Checksum string `json:"body_checksum,omitempty"`
	Base64   Base64 `json:"body"`
}

// Base64 is bytes that JSON has as a string. It is nil only if the field is missing.
type Base64 []byte

// UnmarshalJSON reads null as no bytes.
func (b *Base64) UnmarshalJSON(data []byte) error {
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return errors.New(`"body" must be a string in base64: put JSON in "body_json"`)
	}
	decoded, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return fmt.Errorf(`"body" must be in base64: %w`, err)
	}
	*b = decoded
	return nil
}

// NewBody returns the fields for a body.
func NewBody(body []byte) Body {
	if body == nil {
		body = []byte{}
	}
	doc, isJSON := readDocument(body)
	if !isJSON || !doc.survivesJQ {
		return Body{Base64: body}
	}
	return Body{JSON: doc.compact, Checksum: doc.checksum, Base64: body}
}

// Bytes returns the body that the fields stand for. That is the form that was edited, and otherwise
// the very bytes that were exported. If an edit could be lost either way, it returns an error.
func (b *Body) Bytes() ([]byte, error) {
	isNull := bytes.Equal(b.JSON, []byte("null"))
	switch {
	case isNull && b.Checksum != "":
		return nil, errors.New(`"body_json" was set to null: delete that field to keep "body"`)
	case (isNull || b.JSON == nil) && b.Base64 == nil:
		return nil, errors.New(`it has neither "body" nor "body_json": for an empty body, write "body": ""`)
	case isNull || b.JSON == nil:
		return b.Base64, nil
	}
	fromJSON, isJSON := readDocument(b.JSON)
	if !isJSON {
		return nil, errors.New(`"body_json" is not JSON in UTF-8`)
	}
	if b.Base64 == nil {
		return fromJSON.compact, nil
	}
	fromBase64, isJSON := readDocument(b.Base64)
	switch {
	case fromJSON.checksum == b.Checksum, isJSON && fromJSON.checksum == fromBase64.checksum:
		return b.Base64, nil
	case isJSON && fromBase64.checksum == b.Checksum:
		return fromJSON.compact, nil
	case b.Checksum == "":
		return nil, errors.New(`"body_json" differs from "body", and the line has no "body_checksum", so it was not exported with "body_json": ` +
			`edit only the lines that have that field, or delete "body" to replace the whole body`)
	default:
		return nil, errors.New(`both "body" and "body_json" were edited, and they differ: delete the one that is wrong`)
	}
}
