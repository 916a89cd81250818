package admin

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"unicode/utf8"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// maxIndentedDepth bounds the nesting of JSON that is indented, whose size grows with the square of its depth.
const maxIndentedDepth = 32

// BodyForm is how a body is written for a person.
type BodyForm string

// The forms of a body.
const (
	AsJSON BodyForm = "JSON"
	AsText BodyForm = "text"
	AsHex  BodyForm = "hex"
)

// BodyView is the start of a body, written for a person. Its Text may still have control characters.
type BodyView struct {
	Form BodyForm
	Text string
	// Decompressed names the content encoding that was undone, if one was.
	Decompressed string
	// Clipped means that Text is not all of it.
	Clipped bool
}

// ViewBody writes the first bytes of a body, up to most.
func ViewBody(m *message.Message, most int) (view BodyView) {
	body := m.Body
	if encoding := m.Properties.ContentEncoding; expr.IsCompressed(encoding) {
		if plain, err := expr.Decompress(encoding, body); err == nil {
			body, view.Decompressed = plain, encoding
		}
	}
	start := body[:min(len(body), most)]
	view.Form, view.Text, view.Clipped = AsText, string(start), len(start) < len(body)
	if !utf8.Valid(body) || bytes.IndexByte(start, 0) >= 0 {
		view.Form, view.Text = AsHex, hex.Dump(start)
	} else if indented, ok := indentJSON(start); ok && !view.Clipped {
		view.Form, view.Text = AsJSON, indented
	}
	return view
}

// indentJSON changes only white space.
func indentJSON(text []byte) (string, bool) {
	tokens, depth := json.NewDecoder(bytes.NewReader(text)), 0
	tokens.UseNumber()
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		switch token {
		case json.Delim('['), json.Delim('{'):
			depth++
		case json.Delim(']'), json.Delim('}'):
			depth--
		}
		if depth > maxIndentedDepth {
			return "", false
		}
	}
	var indented bytes.Buffer
	err := json.Indent(&indented, text, "", "  ")
	return indented.String(), err == nil
}

func isCompactJSON(text string) bool {
	var compact bytes.Buffer
	return json.Compact(&compact, []byte(text)) == nil && compact.String() == text
}

// Indented is Text with JSON that has no white space spread over lines, for a form. Request.Indented undoes that.
func (b *EditableBody) Indented() string {
	if indented, ok := indentJSON([]byte(b.Text)); ok && b.IsJSON && isCompactJSON(b.Text) {
		return indented
	}
	return b.Text
}

// unindent takes out the white space that Indented put in. It leaves JSON with a mistake as it is, so that the error names the right line.
func (b *EditableBody) unindent(saved []byte) []byte {
	var compact bytes.Buffer
	if b.Indented() == b.Text || json.Compact(&compact, saved) != nil {
		return saved
	}
	return compact.Bytes()
}
