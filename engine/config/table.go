package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// table is a TOML table that has been checked against its keys.
type table struct {
	doc  *document
	path toml.Key
	keys []key
	// values holds each key that the user gave, as the Go type of its valueType.
	// A key that has an error is nil, so that it is not also reported as missing.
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
			t.reject(name, "%v", err)
			continue
		}
		t.values[name] = value
	}
	for _, k := range keys {
		if k.required && k.only == "" && !t.has(k.name) {
			t.fail("", "%q is missing: add %s", k.name, k.sample())
		}
	}
	return t
}

// checkKind applies the rules that depend on the kind of broker.
func (t *table) checkKind(broker *Broker) {
	for _, k := range t.keys {
		switch {
		case k.only == broker.Kind && k.required && !t.has(k.name):
			t.fail("", "%q is missing: add %s, as broker %q is %s", k.name, k.sample(), broker.Name, broker.Kind)
		case k.only != "" && k.only != broker.Kind && t.values[k.name] != nil:
			var own []string
			for _, other := range t.keys {
				if other.only == broker.Kind {
					own = append(own, other.name)
				}
			}
			instead := ""
			if own != nil {
				instead = fmt.Sprintf(" (%s has %s)", broker.Kind, strings.Join(own, ", "))
			}
			t.reject(k.name, "is for %s, but broker %q is %s: remove it%s", k.only, broker.Name, broker.Kind, instead)
		}
	}
}

// load runs the keys' checks, and copies each value or default into the key's field.
// It includes inner sections, except those whose keys depend on the kind of broker:
// the loader loads such a table itself, after checkKind.
func (t *table) load(keys []key) {
	for _, k := range keys {
		if value := t.values[k.name]; value != nil && k.check != nil {
			if err := k.check(value); err != nil {
				t.reject(k.name, "%v", err)
			}
		}
		if value := t.value(k.name); value != nil && k.into != nil {
			field := reflect.ValueOf(k.into).Elem()
			field.Set(reflect.ValueOf(value).Convert(field.Type()))
		}
		if k.typ == section && !slices.ContainsFunc(k.keys, func(inner key) bool { return inner.only != "" }) {
			t.section(k.name).load(k.keys)
		}
	}
}

// fail reports an error in one key, or in the whole table if name is empty.
func (t *table) fail(name, format string, args ...any) {
	path := t.path
	if name != "" {
		path = child(path, name)
	}
	t.doc.report(path, path, fmt.Sprintf(format, args...))
}

// reject reports an error in a key and discards its value, so that the value causes no further errors.
func (t *table) reject(name, format string, args ...any) {
	t.fail(name, format, args...)
	t.values[name] = nil
}

func (t *table) name() string { return t.path[len(t.path)-1] }

func (t *table) keyNames() []string {
	names := make([]string, len(t.keys))
	for i, k := range t.keys {
		names[i] = k.name
	}
	return names
}

func (t *table) has(name string) bool {
	_, given := t.values[name]
	return given
}

// failed reports whether a key was given and its value was rejected.
func (t *table) failed(name string) bool { return t.has(name) && t.values[name] == nil }

// key returns a key's declaration. It panics if there is none.
func (t *table) key(name string) key {
	return t.keys[slices.IndexFunc(t.keys, func(k key) bool { return k.name == name })]
}

// value returns a key's value. If that is absent or was rejected, it returns the declared default, or nil.
func (t *table) value(name string) any {
	switch k := t.key(name); {
	case t.values[name] != nil:
		return t.values[name]
	case k.typ == freeform:
		return []byte("{}")
	case k.typ == section:
		return &table{doc: t.doc, path: child(t.path, name), keys: k.keys}
	case k.byDefault != nil:
		value, _ := t.doc.convert(nil, k, k.byDefault) // A test checks that every default is valid.
		return value
	}
	return nil
}

// get is table.value, with the zero T in place of nil.
func get[T any](t *table, name string) T {
	value, _ := t.value(name).(T)
	return value
}

// flag is also true for a toggle that is given as a table.
func (t *table) flag(name string) bool {
	_, isTable := t.values[name].(*table)
	return isTable || t.values[name] == true
}

func (t *table) text(name string) string      { return get[string](t, name) }
func (t *table) texts(name string) []string   { return get[[]string](t, name) }
func (t *table) section(name string) *table   { return get[*table](t, name) }
func (t *table) entries(name string) []*table { return get[[]*table](t, name) }
