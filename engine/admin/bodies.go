package admin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// shownBody is how many bytes of a body a Difference shows.
const shownBody = 400

// showBody puts up to size bytes of a body on one line: JSON without its white space, and anything else in quotes.
func showBody(body []byte, size int) string {
	var compact bytes.Buffer
	if utf8.Valid(body) && json.Compact(&compact, body) == nil {
		return message.Clip(compact.String(), size)
	}
	if len(body) > size {
		return strconv.Quote(string(body[:size])) + "…"
	}
	return strconv.Quote(string(body))
}

// bodyDifference compares by value if both bodies are JSON, and otherwise byte for byte. It returns nil if they are
// equal. What says where they first differ, if it can.
func bodyDifference(want string, m *message.Message) *Difference {
	wantJSON, wantErr := decodeBody(&message.Message{Body: []byte(want)})
	gotJSON, gotErr := decodeBody(m)
	if wantErr == nil && gotErr == nil {
		at := firstDifference("body", wantJSON, gotJSON)
		if at == "" {
			return nil
		}
		diff := &Difference{Want: showBody([]byte(want), shownBody), Got: describeBody(m, shownBody)}
		if at != "body" {
			diff.What = ": " + at
		}
		return diff
	}
	got, err := expr.Decompress(m.Properties.ContentEncoding, m.Body)
	switch {
	case err != nil:
		return &Difference{Want: showBody([]byte(want), shownBody), Got: describeBody(m, shownBody)}
	case string(got) == want:
		return nil
	}
	same := 0
	for same < min(len(want), len(got)) && want[same] == got[same] {
		same++
	}
	diff := &Difference{}
	if same < shownBody/2 {
		same = 0
	} else {
		diff.What = fmt.Sprintf(", after %d equal bytes", same)
	}
	diff.Want, diff.Got = showBody([]byte(want[same:]), shownBody), showBody(got[same:], shownBody)
	return diff
}

// decodeBody keeps each number as a json.Number.
func decodeBody(m *message.Message) (value any, _ error) {
	document, err := expr.NewInput(m, nil).Document()
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(strings.NewReader(string(document)))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// firstDifference returns "" if two decoded values are equal. Otherwise it says where they differ, below path.
func firstDifference(path string, want, got any) string {
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			return firstMemberDifference(path, want, got)
		}
	case []any:
		if got, ok := got.([]any); ok {
			return firstElementDifference(path, want, got)
		}
	case json.Number:
		if got, ok := got.(json.Number); ok && equalNumbers(want, got) {
			return ""
		}
	default:
		if want == got {
			return ""
		}
	}
	if path == "body" {
		return path
	}
	return path + " differs"
}

func firstMemberDifference(path string, want, got map[string]any) string {
	for _, name := range slices.Sorted(maps.Keys(want)) {
		member, ok := got[name]
		if !ok {
			return path + "." + name + " is missing"
		}
		if at := firstDifference(path+"."+name, want[name], member); at != "" {
			return at
		}
	}
	for _, name := range slices.Sorted(maps.Keys(got)) {
		if _, ok := want[name]; !ok {
			return path + "." + name + " is not expected"
		}
	}
	return ""
}

func firstElementDifference(path string, want, got []any) string {
	if len(want) != len(got) {
		return fmt.Sprintf("%s has length %d, not %d", path, len(got), len(want))
	}
	for i := range want {
		if at := firstDifference(fmt.Sprintf("%s[%d]", path, i), want[i], got[i]); at != "" {
			return at
		}
	}
	return ""
}

// equalNumbers compares exactly, so 1.0 equals 1, and two 20-digit ids that round to one float differ.
func equalNumbers(a, b json.Number) bool {
	if a == b {
		return true
	}
	x, xOK := new(big.Rat).SetString(a.String())
	y, yOK := new(big.Rat).SetString(b.String())
	return xOK && yOK && x.Cmp(y) == 0
}
