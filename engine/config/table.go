package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/BurntSushi/toml"
)

// table is a TOML table that has been checked against its keys.
type table struct {
	doc  *document
	path toml.Key
	keys []key
	// values holds each key that the user gave, as the Go type of its valueType.
	// One that was refused is nil, so that it is not also reported as missing.
	values map[string]any
}

func (d *document) table(path toml.Key, keys []key, raw map[string]any) *table {
	t := &table{doc: d, path: path, keys: keys, values: make(map[string]any, len(raw))}
	for _, name := range d.namesIn(path, raw) {
		i := slices.IndexFunc(keys, func(k key) bool { return k.name == name })
		if i < 0 {
			t.unknown(name)
			continue
		}
		value, err := d.convert(child(path, name), keys[i], raw[name])
		if err != nil {
			t.refuse(name, "%v", err)
			value = nil
		}
		t.values[name] = value
	}
	for _, k := range keys {
		if k.required && k.only == "" && !t.has(k.name) {
			t.refuse("", "%q is missing: add it", k.name)
		}
	}
	return t
}

func (t *table) unknown(name string) {
	known := make([]string, len(t.keys))
	for i, k := range t.keys {
		known[i] = k.name
	}
	t.doc.report(t.path, child(t.path, name), fmt.Sprintf("unknown key %.80q%s", name, Suggest(name, known)))
	if meant := nearest(name, known); meant != "" && !t.has(meant) {
		t.values[meant] = nil
	}
}

// narrow applies the rules that depend on the kind of broker.
func (t *table) narrow(broker *Broker) {
	for _, k := range t.keys {
		switch {
		case k.only == broker.Kind && k.required && !t.has(k.name):
			t.refuse("", "%q is missing: add it, as broker %q is %s", k.name, broker.Name, broker.Kind)
		case k.only != "" && k.only != broker.Kind && t.values[k.name] != nil:
			var own []string
			for _, other := range t.keys {
				if other.only == broker.Kind {
					own = append(own, other.name)
				}
			}
			t.refuse(k.name, "is for %s, but broker %q is %s: remove it (%s has %s)",
				k.only, broker.Name, broker.Kind, broker.Kind, strings.Join(own, ", "))
			t.values[k.name] = nil
		}
	}
}

// refuse reports a mistake in one key, or in the whole table if name is empty.
func (t *table) refuse(name, format string, args ...any) {
	path := t.path
	if name != "" {
		path = child(path, name)
	}
	t.doc.report(path, path, fmt.Sprintf(format, args...))
}

func (t *table) name() string { return t.path[len(t.path)-1] }

func (t *table) has(name string) bool {
	_, given := t.values[name]
	return given
}

// refused reports whether a key was given and has been reported as a mistake.
func (t *table) refused(name string) bool { return t.has(name) && t.values[name] == nil }

// get returns a key's value, or fallback if it is absent or was refused.
func get[T any](t *table, name string, fallback T) T {
	if value, ok := t.values[name].(T); ok {
		return value
	}
	return fallback
}

func (t *table) text(name string) string      { return get(t, name, "") }
func (t *table) texts(name string) []string   { return get[[]string](t, name, nil) }
func (t *table) flag(name string) bool        { return get(t, name, false) }
func (t *table) entries(name string) []*table { return get[[]*table](t, name, nil) }

// section returns an inner table, which is empty if the user gave none.
func (t *table) section(name string) *table {
	return get(t, name, &table{doc: t.doc, path: child(t.path, name)})
}

const nameRule = "use letters, digits, - and _, at most 64 bytes"

// validName reports whether a name is fit for a subject token, a consumer's name and a queue's.
func validName(name string) bool {
	return name != "" && len(name) <= 64 && !strings.ContainsFunc(name, func(r rune) bool {
		return r != '-' && r != '_' && !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit)
	})
}
