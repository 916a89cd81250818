// Mask is a transform that hides personal data in a JSON body.
//
//	config = { fields = ["name", "phone"], mask = "***" }
//
// It replaces the value of each of those fields, at any depth and in any letter
// case. In all other text it replaces e-mail addresses and card numbers. Every
// other byte stays as it is. It refuses a body that is not JSON in UTF-8, and it
// does not look at the subject or the headers.
package main

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	guest "wasmrouter/guests/sdk/go"
)

type config struct {
	Fields []string `json:"fields"`
	Mask   *string  `json:"mask"`
}

type masker struct {
	fields []string
	mask   string
}

func init() {
	gjson.SetEscapeHTML(false)
	var k masker
	guest.OnInit(k.configure)
	guest.OnTransform(k.transform)
}

func main() {}

func (k *masker) configure(c config) error {
	if slices.ContainsFunc(c.Fields, func(name string) bool { return name == "" || strings.Contains(name, ".") }) {
		return errors.New(`fields must be names, not paths, as in config = { fields = ["name", "phone"] }: each is masked at any depth`)
	}
	k.fields, k.mask = c.Fields, "***"
	if c.Mask != nil {
		k.mask = *c.Mask
	}
	return nil
}

func (k *masker) transform(m guest.Message) (guest.Result, error) {
	document := bytes.TrimPrefix(m.Body, []byte("\ufeff"))
	if !utf8.Valid(document) {
		return guest.Result{}, errors.New("the body is not UTF-8")
	}
	if !gjson.ValidBytes(document) {
		return guest.Result{}, errors.New("the body is not valid JSON")
	}
	return guest.Emit(guest.NewBody(k.maskJSON(string(m.Body)))), nil
}

// maskJSON copies valid JSON from one string to the next. It builds no tree, so
// numbers keep their digits and a repeated key is masked each time.
func (k *masker) maskJSON(rest string) []byte {
	out := make([]byte, 0, len(rest))
	for {
		quote := strings.IndexByte(rest, '"')
		if quote < 0 {
			return append(out, rest...)
		}
		out = append(out, rest[:quote]...)
		text := gjson.Parse(rest[quote:])
		rest = rest[quote+len(text.Raw):]
		if masked := maskCards(maskAddresses(text.Str, k.mask), k.mask); masked != text.Str {
			out = gjson.AppendJSONString(out, masked)
		} else {
			out = append(out, text.Raw...)
		}
		afterColon, isKey := strings.CutPrefix(skipSpace(rest), ":")
		if isKey && k.hides(text.Str) {
			value := skipSpace(afterColon)
			out = gjson.AppendJSONString(append(out, rest[:len(rest)-len(value)]...), k.mask)
			rest = value[valueLength(value):]
		}
	}
}

func (k *masker) hides(key string) bool {
	return slices.ContainsFunc(k.fields, func(field string) bool { return strings.EqualFold(field, key) })
}

func skipSpace(s string) string {
	for s != "" && s[0] <= ' ' {
		s = s[1:]
	}
	return s
}

// valueLength measures the valid JSON value with which s begins.
func valueLength(s string) int {
	if s[0] != '{' && s[0] != '[' {
		return len(gjson.Parse(s).Raw)
	}
	depth := 0
	for i := 0; ; i++ {
		switch s[i] {
		case '"':
			i += len(gjson.Parse(s[i:]).Raw) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth == 0 {
				return i + 1
			}
		}
	}
}
