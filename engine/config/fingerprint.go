package config

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/expr/edit"
)

// Fingerprint is equal for two parts of two plans that behave alike, so a reload need not
// restart them. It covers every field of the part, except those tagged `fingerprint:"-"`.
type Fingerprint [sha256.Size]byte

// Fingerprint covers how the broker is reached, and not what is to be created there.
func (b *Broker) Fingerprint() Fingerprint { return fingerprint(b) }

// Fingerprint covers the store and its broker.
func (s Store) Fingerprint() Fingerprint { return fingerprint(s) }

// Fingerprint covers the guest's settings, and not the content of its module.
func (g *Guest) Fingerprint() Fingerprint { return fingerprint(g) }

// Fingerprint covers the route, its brokers, its guests' settings, and what is to be created for it.
func (r *Route) Fingerprint() Fingerprint {
	parts := []any{r, r.From.Broker.creates(r.From.Stream, r.From.Queue, "")}
	for _, queue := range r.From.Broker.Queues {
		if queue.Name == r.From.Queue {
			for _, binding := range queue.Bindings {
				parts = append(parts, binding, r.From.Broker.creates("", "", binding.Exchange))
			}
		}
	}
	for _, to := range r.To {
		parts = append(parts, to.Broker.creates(to.Stream, to.Address.String(), to.Exchange))
	}
	return fingerprint(parts)
}

// creates lists which of these `create` asks for, with their settings.
func (b *Broker) creates(stream, queue, exchange string) []any {
	parts := []any{slices.ContainsFunc(b.Queues, func(q Queue) bool { return q.Name == queue && exchange == "" })}
	for _, s := range b.Streams {
		if s.Name == stream {
			parts = append(parts, s.MaxAge, s.MaxBytes, s.Replicas)
		}
	}
	for _, e := range b.Exchanges {
		if e.Name == exchange {
			parts = append(parts, e.Type)
		}
	}
	return parts
}

func fingerprint(part any) Fingerprint { return sha256.Sum256(appendValue(nil, reflect.ValueOf(part))) }

// compiledTypes consist of functions, so their text stands for them.
var compiledTypes = []reflect.Type{reflect.TypeFor[*expr.Condition](), reflect.TypeFor[*expr.Expression]()}

// appendValue writes v and all that it points at, unexported fields included.
// It panics on a type that it cannot write, so that no field is left out unnoticed.
func appendValue(b []byte, v reflect.Value) []byte {
	if slices.Contains(compiledTypes, v.Type()) && !v.IsNil() {
		v = reflect.ValueOf(v.Interface().(fmt.Stringer).String())
	}
	if v.Type() == reflect.TypeFor[*edit.Edits]() && !v.IsNil() {
		v = reflect.ValueOf(v.Interface().(*edit.Edits).Definition())
	}
	b = append(b, '(')
	switch kind := v.Kind(); {
	case kind == reflect.Pointer, kind == reflect.Interface:
		if !v.IsNil() {
			b = appendValue(b, v.Elem())
		}
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if field.Tag.Get("fingerprint") != "-" {
				b = appendValue(b, value)
			}
		}
	case kind == reflect.Slice:
		for i := range v.Len() {
			b = appendValue(b, v.Index(i))
		}
	case kind == reflect.String, kind == reflect.Bool, v.CanInt(), v.CanUint(), v.CanFloat():
		b = fmt.Appendf(b, "%#v", v)
	default:
		panic("config: a fingerprint cannot cover a field of type " + v.Type().String())
	}
	return append(b, ')')
}
