package config

import (
	"slices"
	"strconv"

	"wasmrouter/engine/expr/edit"
	"wasmrouter/engine/message"
)

var messageExpectationKeys = []key{
	{name: "id", typ: text},
	{name: "address", typ: anyText},
	{name: "exchange", typ: text},
	{name: "headers", typ: freeform},
	{name: "properties", typ: freeform},
	{name: "absent", typ: texts, example: `["body.card", "headers.NAME"]`},
	{name: "body", typ: anyText},
	{name: "body_file", typ: filePath},
}

var outputExpectationKeys = slices.Concat(messageExpectationKeys, []key{
	{name: "parts", typ: texts, example: `['{"n": 1}', '{"n": 2}']`},
	{name: "count", typ: count, max: 1_000_000},
	{name: "part", typ: named, keys: messageExpectationKeys},
})

// OutputExpectation is what a case expects of the messages that one output gets.
type OutputExpectation struct {
	// Count is how many there must be, or 0 for any number.
	Count int
	Every MessageExpectation
	Parts []PartExpectation
}

// PartExpectation applies to one of an output's messages, counting from 1.
type PartExpectation struct {
	Number int
	MessageExpectation
}

// MessageExpectation is what a case expects of one message. What is nil is not checked.
type MessageExpectation struct {
	ID, Address, Exchange, Body *string
	Headers                     message.Headers
	// Properties is compared in those that CheckedProperties names.
	Properties        message.Properties
	CheckedProperties []message.Property
	Absent            []AbsentPath
}

// AbsentPath is a field, header or property that a message must not have.
type AbsentPath struct {
	Path string
	// Removal removes it, and so changes only a message that has it.
	Removal *edit.Edits
}

func outputExpectation(t *table) OutputExpectation {
	e := OutputExpectation{Count: get[int](t, "count"), Every: messageExpectation(t)}
	bodies := t.texts("parts")
	switch {
	case bodies != nil && e.Every.Body != nil:
		t.fail("parts", "body is given too: keep one")
	case bodies != nil && e.Count > 0:
		t.fail("count", "parts says how many there are: remove count")
	case bodies != nil:
		e.Count = len(bodies)
	case e.Every.Body != nil && e.Count == 0:
		e.Count = 1
	}
	for i, body := range bodies {
		e.Parts = append(e.Parts, PartExpectation{i + 1, MessageExpectation{Body: &body}})
	}
	for _, part := range t.entries("part") {
		number, err := strconv.Atoi(part.name())
		if err != nil || number < 1 {
			part.fail("", "is not the number of a part: count from 1, as in part.1")
		}
		e.Parts = append(e.Parts, PartExpectation{number, messageExpectation(part)})
	}
	return e
}

func messageExpectation(t *table) MessageExpectation {
	e := MessageExpectation{
		ID: optionalText(t, "id"), Address: optionalText(t, "address"), Exchange: optionalText(t, "exchange"),
		Body: optionalText(t, "body"), Headers: scalars(t, "headers"),
	}
	if t.has("body_file") {
		e.Body = new(string(bodyFile(t)))
	}
	e.Properties, e.CheckedProperties = properties(t)
	for _, path := range t.texts("absent") {
		removal, err := removalOf(path)
		if err != nil {
			t.fail("absent", "has %.80q: %v", path, err)
		}
		e.Absent = append(e.Absent, AbsentPath{path, removal})
	}
	return e
}

func removalOf(text string) (*edit.Edits, error) {
	path, err := edit.ParsePath(text)
	if err != nil {
		return nil, err
	}
	var b edit.Builder
	if err := b.Remove(path); err != nil {
		return nil, err
	}
	return b.Build()
}

func optionalText(t *table, name string) *string {
	if !t.has(name) {
		return nil
	}
	return new(t.text(name))
}
