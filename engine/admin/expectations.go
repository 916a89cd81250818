package admin

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/route"
	"wasmrouter/internal/display"
)

// outputDifferences compares all that one output got with what a case expects of it.
func outputDifferences(output string, want config.OutputExpectation, sent []route.SentMessage) (diffs []Difference) {
	if want.Count > 0 && want.Count != len(sent) {
		return []Difference{{"messages at " + output, strconv.Itoa(want.Count), describeMessages(sent)}}
	}
	place := func(number int) string {
		if len(sent) == 1 {
			return " at " + output
		}
		return fmt.Sprintf(" of part %d at %s", number, output)
	}
	for i, one := range sent {
		diffs = append(diffs, messageDifferences(place(i+1), &want.Every, one)...)
	}
	for _, part := range want.Parts {
		if part.Number > len(sent) {
			diffs = append(diffs, Difference{"messages at " + output, fmt.Sprintf("at least %d", part.Number), describeMessages(sent)})
			continue
		}
		diffs = append(diffs, messageDifferences(place(part.Number), &part.MessageExpectation, sent[part.Number-1])...)
	}
	return diffs
}

// describeMessages counts messages, and shows the first few bodies.
func describeMessages(sent []route.SentMessage) string {
	const shown = 5
	var bodies []string
	for _, one := range sent[:min(len(sent), shown)] {
		bodies = append(bodies, describeBody(one.Message, shownBody/shown))
	}
	if len(sent) > shown {
		bodies = append(bodies, "…")
	}
	return fmt.Sprintf("%d: %s", len(sent), strings.Join(bodies, ", "))
}

// messageDifferences ends the name of each difference with place.
func messageDifferences(place string, want *config.MessageExpectation, sent route.SentMessage) (diffs []Difference) {
	compare := func(what, want, got string) {
		if want != got {
			diffs = append(diffs, Difference{what + place, want, got})
		}
	}
	compareText := func(what string, want *string, got string) {
		if want != nil {
			compare(what, strconv.Quote(*want), strconv.Quote(got))
		}
	}
	m := sent.Message
	compareText("id", want.ID, m.ID)
	compareText("address", want.Address, sent.Address)
	compareText("exchange", want.Exchange, sent.Exchange)
	for _, header := range want.Headers {
		got := "no such header"
		if value, ok := m.Headers.Get(header.Name); ok {
			got = strconv.Quote(value.String())
		}
		compare("header "+header.Name, strconv.Quote(header.Value.String()), got)
	}
	for _, property := range want.CheckedProperties {
		compare("property "+property.String(), strconv.Quote(propertyText(&want.Properties, property)), strconv.Quote(propertyText(&m.Properties, property)))
	}
	for _, absent := range want.Absent {
		compare(absent.Path, isAbsent, describePresence(absent, m))
	}
	if want.Body != nil {
		if diff := bodyDifference(*want.Body, m); diff != nil {
			diffs = append(diffs, Difference{"body" + place + diff.What, diff.Want, diff.Got})
		}
	}
	return diffs
}

// propertyText is empty for a property that is not set.
func propertyText(all *message.Properties, property message.Property) string {
	if value, ok := all.Get(property); ok {
		return value.String()
	}
	return ""
}

const isAbsent = "absent"

func describePresence(absent config.AbsentPath, m *message.Message) string {
	without := *m
	if err := absent.Removal.Apply(expr.NewInput(m, nil), &without); err != nil {
		return err.Error()
	}
	switch {
	case !bytes.Equal(without.Body, m.Body):
		return "present, in " + describeBody(m, shownBody)
	case len(without.Headers) != len(m.Headers), without.Properties != m.Properties:
		return "present"
	}
	return isAbsent
}

// describeBody shows up to size bytes of a body, decompressed.
func describeBody(m *message.Message, size int) string {
	body, err := expr.Decompress(m.Properties.ContentEncoding, m.Body)
	if err != nil {
		return fmt.Sprintf("%s that cannot be read: %v", display.Plural(len(m.Body), "byte"), err)
	}
	return showBody(body, size)
}
