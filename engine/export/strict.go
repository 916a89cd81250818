package export

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"wasmrouter/engine/message"
)

// DecodeStrictly is Decode for a struct that has every field of the line. It refuses any
// other field, because that is most likely an edit in the wrong place, which would be lost.
func (o Object) DecodeStrictly(into any) error {
	decoder := json.NewDecoder(bytes.NewReader(o.JSON))
	decoder.DisallowUnknownFields()
	strictErr := decoder.Decode(into)
	if strictErr == nil && len(bytes.TrimSpace(o.JSON[decoder.InputOffset():])) == 0 {
		return o.explain(checkMessageFields(gjson.GetBytes(o.JSON, "message")))
	}
	if err := o.Decode(into); err != nil {
		return err
	}
	return o.explain(fmt.Errorf("%s: move it to where an export has it, or delete it", strings.TrimPrefix(fmt.Sprint(strictErr), "json: ")))
}

// checkMessageFields finds the fields that a message does not keep. It reads its own JSON, so the decoder cannot.
func checkMessageFields(given gjson.Result) error {
	if !given.IsObject() {
		return nil
	}
	var m message.Message
	if err := m.UnmarshalJSON([]byte(given.Raw)); err != nil {
		return err
	}
	written, err := m.MarshalJSON()
	kept := gjson.ParseBytes(written)
	return cmp.Or(err, checkKept("message.properties", given.Get("properties"), kept.Get("properties")), checkKept("message", given, kept))
}

// checkKept allows for empty values, which are not written.
func checkKept(path string, given, kept gjson.Result) error {
	keptFields := kept.Map()
	for name, value := range given.ForEach {
		if _, isKept := keptFields[name.Str]; !isKept && !isEmpty(value) {
			return fmt.Errorf("unknown field %.80q in %q: move it to where an export has it, or delete it", name.Str, path)
		}
	}
	return nil
}

func isEmpty(value gjson.Result) bool {
	if !value.IsObject() {
		return value.Type == gjson.Null || value.Type == gjson.False || value.Raw == `""` || value.Raw == "0"
	}
	for _, member := range value.ForEach {
		if member.IsObject() || !isEmpty(member) {
			return false
		}
	}
	return true
}
