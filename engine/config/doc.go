// Package config turns a routes file into a validated Plan, and reads the cases of `router test`.
//
// Each key is declared once, in keys.go: its name, type, limits, default, brokers,
// meaning, and the field that it sets. Loading, the error messages and the JSON Schema
// follow from that. A Fingerprint covers every field of the plan's types, so a reload
// notices a new key with no further code.
//
// A new route key touches these files:
//
//   - rules.go gets the field (or plan.go, for a key of `from` or of an output).
//   - keys.go gets the declaration.
//   - The code that acts on the key, in the engine or an adapter, reads the field.
//   - fingerprint_test.go gets a row with a sample value.
//   - docs/reference/configuration.md gets a row.
//   - deploy/routes.schema.json is rewritten by `make schema`.
//
// A test fails until each of the last three is done. Only a rule between several
// keys needs more code, in route.go or endpoint.go.
//
// It may import message and expr.
package config
