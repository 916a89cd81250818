package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"

	"wasmrouter/engine/expr/edit"
)

func editKeys() []key {
	return []key{
		{name: "headers", typ: assignments, example: `{ Source = "legacy" }`, meaning: "Headers to set, each from a template."},
		{name: "set", typ: assignments, example: `{ body.total = "body.net + body.tax" }`,
			meaning: "The body, its fields, headers and properties to set, each from an expression."},
		{name: "remove", typ: texts, meaning: "Fields, headers and properties to remove, such as body.lines[].note or headers.x-stacktrace."},
	}
}

// assignment is one value in a table of the type assignments.
type assignment struct {
	// at is its whole key path, and names is the part of that inside the table.
	at    toml.Key
	names []string
	// raw is the value as the parser gave it.
	raw any
}

// toAssignments lists the values of a table at every depth, in the order of the file.
func (d *document) toAssignments(path toml.Key, k key, raw any) ([]assignment, error) {
	members, err := as[map[string]any](raw, "a table, such as "+k.sample())
	if err != nil {
		return nil, err
	}
	var list []assignment
	var collect func(table toml.Key, members map[string]any)
	collect = func(table toml.Key, members map[string]any) {
		for name, value := range members {
			at := child(table, name)
			if inner, _ := value.(map[string]any); len(inner) > 0 {
				collect(at, inner)
			} else {
				list = append(list, assignment{at: at, names: at[len(path):], raw: value})
			}
		}
	}
	collect(path, members)
	slices.SortFunc(list, func(a, b assignment) int { return d.order[a.at.String()] - d.order[b.at.String()] })
	return list, nil
}

// loadEdits returns nil for an output that has no edits.
func loadEdits(t *table) *edit.Edits {
	var b edit.Builder
	for _, a := range get[[]assignment](t, "headers") {
		t.reportEdit(a, addHeader(&b, a))
	}
	for _, a := range get[[]assignment](t, "set") {
		path, err := edit.KeyPath(a.names)
		if err == nil {
			err = addSet(&b, path, a.raw)
		}
		t.reportEdit(a, err)
	}
	for _, text := range t.texts("remove") {
		path, err := edit.ParsePath(text)
		if err == nil {
			err = b.Remove(path)
		}
		if err != nil {
			t.fail("remove", "has %.80q: %v", text, err)
		}
	}
	edits, err := b.Build()
	if err != nil {
		t.fail("", "%v", err)
	}
	return edits
}

// addHeader takes a template, or a number or a boolean, which keeps its type.
func addHeader(b *edit.Builder, a assignment) error {
	name := strings.Join(a.names, ".")
	switch a.raw.(type) {
	case bool, int64, float64:
		return addSet(b, edit.HeaderPath(name), a.raw)
	}
	template, err := toString(a.raw, "a string in quotes, a number or a boolean")
	if err != nil {
		return err
	}
	return b.Header(name, template)
}

func addSet(b *edit.Builder, path edit.Path, raw any) error {
	source, err := toExpression(raw)
	if err != nil {
		return err
	}
	return b.Set(path, source)
}

// toExpression takes a string as an expression. A number, a boolean, an empty list and an empty table stand for themselves.
func toExpression(raw any) (string, error) {
	switch value := raw.(type) {
	case bool, int64:
		return fmt.Sprint(value), nil
	case float64:
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return "", errors.New("is not a finite number, which JSON needs")
		}
		return strconv.FormatFloat(value, 'e', -1, 64), nil
	case map[string]any:
		return "{}", nil
	case []any:
		if len(value) == 0 {
			return "[]", nil
		}
		return toString(raw, `an expression in quotes, such as '["a", "b"]'`)
	}
	return toString(raw, `an expression in quotes, such as "body.total" or '"some text"'`)
}

// reportEdit reports err on the line of a, unless it is nil. It does not repeat a value that may be a secret.
func (t *table) reportEdit(a assignment, err error) {
	if err == nil {
		return
	}
	written, _ := a.raw.(string)
	hasSecret := looksSecret(a.names[len(a.names)-1]) || slices.ContainsFunc(reference.FindAllString(written, -1), looksSecret)
	if _, quotesValue := errors.AsType[edit.ValueError](err); quotesValue && hasSecret {
		err = errors.New(`is not valid, and is not shown as it may be a secret: in set, text needs quotes of its own, as in '"…"'; in headers, double each brace`)
	}
	t.doc.report(a.at, a.at, err.Error())
}
