package config

import (
	"fmt"
	"strings"
)

// Schema is the part of JSON Schema, draft 7, that the routes file needs.
type Schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        string             `json:"type,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	MinLength   int                `json:"minLength,omitempty"`
	Minimum     int64              `json:"minimum,omitempty"`
	Maximum     int64              `json:"maximum,omitempty"`
	Items       *Schema            `json:"items,omitempty"`
	MinItems    int                `json:"minItems,omitempty"`
	MaxItems    int                `json:"maxItems,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*Schema `json:"properties,omitempty"`
	// Patterns holds the tables under names that the user picks.
	Patterns   map[string]*Schema `json:"patternProperties,omitempty"`
	Additional *bool              `json:"additionalProperties,omitempty"`
	AnyOf      []*Schema          `json:"anyOf,omitempty"`
}

// Any string may come from the environment, and an editor cannot know what it will be.
const (
	variablePattern = `\$\{`
	durationPattern = `^\+?(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+$|` + variablePattern
)

// FileSchema describes the routes file's keys and their types. Rules between keys are left to Load.
func FileSchema() *Schema {
	schema := tableSchema(fileKeys)
	schema.Dialect = "http://json-schema.org/draft-07/schema#"
	schema.Description = "The router's routes file. `router check` also applies the rules between keys."
	return schema
}

func tableSchema(keys []key) *Schema {
	schema := &Schema{Type: "object", Properties: map[string]*Schema{}, Additional: new(false)}
	for _, k := range keys {
		value := valueSchema(k)
		value.Description = k.description()
		schema.Properties[k.name] = value
		switch {
		case k.required && k.only == "":
			schema.Required = append(schema.Required, k.name)
		case k.required: // each kind of broker has one such key
			schema.AnyOf = append(schema.AnyOf, &Schema{Required: []string{k.name}})
		}
	}
	return schema
}

// description is the key's meaning, followed by what the rest of its schema cannot express.
func (k key) description() string {
	description, byDefault := k.meaning, k.whenUnset
	if k.typ == size {
		description += fmt.Sprintf(" From %s to %s.", formatSize(k.min), formatSize(k.max))
	}
	if k.byDefault != nil {
		// A list prints as [a b], and is shown as a, b.
		byDefault = strings.NewReplacer("[", "", " ", ", ", "]", "").Replace(fmt.Sprint(k.byDefault))
	}
	if byDefault != "" {
		description += " Default: " + byDefault + "."
	}
	if k.only != "" {
		description += " " + string(k.only) + " only."
	}
	return description
}

func valueSchema(k key) *Schema {
	switch k.typ {
	case text, secret, filePath:
		if k.oneOf != nil {
			return &Schema{Type: "string", AnyOf: []*Schema{{Enum: k.oneOf}, {Pattern: variablePattern}}}
		}
		return &Schema{Type: "string", MinLength: 1}
	case anyText:
		return &Schema{Type: "string"}
	case texts:
		return listSchema(anyText)
	case flag:
		return &Schema{Type: "boolean"}
	case count:
		return &Schema{Type: "integer", Minimum: 1, Maximum: k.max}
	case duration:
		return &Schema{Type: "string", Pattern: durationPattern}
	case durations:
		return listSchema(duration)
	case size:
		return &Schema{Type: "string", Pattern: sizeForm.String() + "|" + variablePattern}
	case freeform, assignments:
		return &Schema{Type: "object"}
	case section:
		return tableSchema(k.keys)
	case toggle:
		return &Schema{AnyOf: []*Schema{{Type: "boolean"}, tableSchema(k.keys)}}
	default:
		return &Schema{Type: "object", Patterns: map[string]*Schema{"^.*$": tableSchema(k.keys)}}
	}
}

func listSchema(of valueType) *Schema {
	return &Schema{Type: "array", Items: valueSchema(key{typ: of}), MinItems: 1, MaxItems: maxList}
}
