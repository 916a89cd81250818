// Package rawjson reads JSON in place, without decoding what is not asked for.
//
// It gives the answers that encoding/json would: the last of a repeated key
// wins, escapes in keys are resolved, invalid UTF-8 reads as U+FFFD, and the
// same documents are rejected. gjson differs in some of these, and decodes every
// value that a loop passes, so it is used only to validate.
//
// It imports nothing else of the router.
package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
)

// maxDepth is encoding/json's limit on nesting.
const maxDepth = 10000

// Value is the text of one valid JSON value, with no white space around it.
type Value string

// Kind is the type of a Value.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	True
	False
	Number
	String
	Array
	Object
)

// Parse validates a document. The Value shares data's memory, so data must not
// change afterwards. An error may quote a character of data.
func Parse(data []byte) (Value, error) {
	// gjson recurses without a limit, so the depth is checked first.
	if tooDeep(data) || !gjson.ValidBytes(data) {
		return "", syntaxError(data)
	}
	return Value(strings.TrimSpace(unsafe.String(unsafe.SliceData(data), len(data)))), nil
}

// ParseText is Parse for a string.
func ParseText(text string) (Value, error) {
	return Parse(unsafe.Slice(unsafe.StringData(text), len(text)))
}

func tooDeep(data []byte) bool {
	if len(data) <= maxDepth || bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) <= maxDepth {
		return false
	}
	depth, inString := 0, false
	for i := 0; i < len(data) && depth <= maxDepth; i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '[', c == '{':
			depth++
		case c == ']', c == '}':
			depth--
		}
	}
	return depth > maxDepth
}

// syntaxError asks encoding/json what is wrong, which it finds before it decodes anything.
func syntaxError(data []byte) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(struct{}))); ok {
		return fmt.Errorf("%w, at byte %d", syntax, syntax.Offset)
	}
	return errors.New("invalid JSON")
}

// Kind returns the value's type.
func (v Value) Kind() Kind {
	switch v[0] {
	case 'n':
		return Null
	case 't':
		return True
	case 'f':
		return False
	case '"':
		return String
	case '[':
		return Array
	case '{':
		return Object
	default:
		return Number
	}
}
