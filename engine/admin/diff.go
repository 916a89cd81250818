package admin

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/expr/edit"
	"wasmrouter/engine/message"
	"wasmrouter/internal/display"
)

const (
	// maxChanges bounds the changes that a MessageDiff lists.
	maxChanges = 100
	// maxDiffDepth is how far into a JSON body a path goes. What lies deeper is compared as one value.
	maxDiffDepth = 32
	// diffContext is about how many equal bytes of a line are kept on each side of a change.
	diffContext = 40
)

// MessageDiff is how an edited message differs from its original.
type MessageDiff struct {
	MessageID string   `json:"message_id"`
	Changes   []Change `json:"changes"`
	// Omitted counts the changes beyond the first 100.
	Omitted int `json:"omitted,omitempty"`
}

// Change is one place where two messages differ.
type Change struct {
	// Path is as --set takes it. For a body that is not JSON it is like "body, line 3".
	Path string `json:"path"`
	// Before is nil for what is added, and After for what is removed. A value in a JSON body is JSON.
	Before *string `json:"before,omitempty"`
	After  *string `json:"after,omitempty"`
}

func (d *MessageDiff) add(path string, before, after *string) {
	if len(d.Changes) == maxChanges {
		d.Omitted++
		return
	}
	d.Changes = append(d.Changes, Change{path, before, after})
}

func diffMessages(before, after *message.Message) MessageDiff {
	d := MessageDiff{MessageID: after.ID, Changes: []Change{}}
	if !bytes.Equal(before.Body, after.Body) {
		d.addBodies(before, after)
	}
	changed := changedMetadata(before, after)
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(changed.Headers)), changed.RemovedHeaders) {
		d.add(edit.HeaderPath(name).String(), headerText(before, name), headerText(after, name))
	}
	for i, name := range message.PropertyNames() {
		if text, isChanged := changed.Properties[name]; isChanged {
			d.add("properties."+name, unlessEmpty(propertyText(&before.Properties, message.Property(i))), unlessEmpty(text))
		}
	}
	return d
}

func headerText(m *message.Message, name string) *string {
	if value, ok := m.Headers.Get(name); ok {
		return new(value.String())
	}
	return nil
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// addBodies compares by value if both bodies are JSON. If they are not, or differ only in their spelling, it compares their text.
func (d *MessageDiff) addBodies(before, after *message.Message) {
	beforeJSON, beforeErr := decodeBody(before)
	afterJSON, afterErr := decodeBody(after)
	if beforeErr == nil && afterErr == nil {
		d.addValues("body", 0, beforeJSON, afterJSON)
	}
	if len(d.Changes) == 0 {
		d.addTexts(bodyText(before), bodyText(after))
	}
}

func bodyText(m *message.Message) string {
	text, err := expr.NewInput(m, nil).Text()
	if err != nil {
		return string(m.Body) // It is not what its content_encoding says, and would be sent as it is.
	}
	return text
}

// absent stands for a member or an element that one side does not have.
type absent struct{}

var plainField = regexp.MustCompile(`^[\pL_][\pL\pN_]*$`)

func (d *MessageDiff) addValues(path string, depth int, before, after any) {
	beforeObject, wasObject := before.(map[string]any)
	afterObject, isObject := after.(map[string]any)
	beforeList, wasList := before.([]any)
	afterList, isList := after.([]any)
	switch {
	case wasObject && isObject && depth < maxDiffDepth:
		names := slices.AppendSeq(slices.Collect(maps.Keys(beforeObject)), maps.Keys(afterObject))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			d.addValues(path+fieldStep(name), depth+1, memberOf(beforeObject, name), memberOf(afterObject, name))
		}
	case wasList && isList && depth < maxDiffDepth:
		for i := range max(len(beforeList), len(afterList)) {
			d.addValues(path+"["+strconv.Itoa(i)+"]", depth+1, elementOf(beforeList, i), elementOf(afterList, i))
		}
	case !reflect.DeepEqual(before, after):
		d.add(path, jsonText(before), jsonText(after))
	}
}

// fieldStep clips a name, since every path beneath it has a copy.
func fieldStep(name string) string {
	name = message.Clip(name, shownBody)
	if plainField.MatchString(name) {
		return "." + name
	}
	return "[" + strconv.Quote(name) + "]"
}

func memberOf(object map[string]any, name string) any {
	if value, ok := object[name]; ok {
		return value
	}
	return absent{}
}

func elementOf(list []any, i int) any {
	if i < len(list) {
		return list[i]
	}
	return absent{}
}

func jsonText(value any) *string {
	if _, isAbsent := value.(absent); isAbsent {
		return nil
	}
	var text strings.Builder
	_ = display.JSONLines(&text).Encode(value) // it was decoded from JSON
	return new(strings.TrimSuffix(text.String(), "\n"))
}

// addTexts compares line by line where both have equally many lines between their equal start and end, and otherwise lists all of those.
func (d *MessageDiff) addTexts(before, after string) {
	if !utf8.ValidString(before) || !utf8.ValidString(after) {
		if before != after {
			start, _ := commonEnds([]byte(before), []byte(after))
			quote := func(text string) *string { return new(strconv.Quote(text[start:min(len(text), start+shownBody)])) }
			d.add(fmt.Sprintf("body, from byte %d", start+1), quote(before), quote(after))
		}
		return
	}
	old, fresh := strings.Split(before, "\n"), strings.Split(after, "\n")
	start, end := commonEnds(old, fresh)
	old, fresh = old[start:len(old)-end], fresh[start:len(fresh)-end]
	path := func(i int) string { return fmt.Sprintf("body, line %d", start+i+1) }
	if len(old) == len(fresh) {
		for i := range old {
			if old[i] != fresh[i] {
				was, is := aroundChange(old[i], fresh[i])
				d.add(path(i), &was, &is)
			}
		}
		return
	}
	for i := range old {
		d.add(path(i), &old[i], nil)
	}
	for i := range fresh {
		d.add(path(i), nil, &fresh[i])
	}
}

// commonEnds counts the equal elements at the start of two lists, and those at the end of the rest.
func commonEnds[T comparable](a, b []T) (start, end int) {
	shorter := min(len(a), len(b))
	for start < shorter && a[start] == b[start] {
		start++
	}
	for start+end < shorter && a[len(a)-1-end] == b[len(b)-1-end] {
		end++
	}
	return start, end
}

// aroundChange cuts what two long lines have in common, so that the change is seen.
func aroundChange(before, after string) (string, string) {
	start, end := commonEnds([]byte(before), []byte(after))
	cut := func(line string) string {
		if end > diffContext {
			line = line[:len(line)-end+diffContext] + "…"
		}
		if start > diffContext {
			line = "…" + line[start-diffContext:]
		}
		return strings.ToValidUTF8(line, "") // a cut may have split a character
	}
	return cut(before), cut(after)
}
