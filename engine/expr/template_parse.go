package expr

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"wasmrouter/engine/expr/internal/eval"
	"wasmrouter/engine/message"
)

// pathStep matches the first step of a path into the body: a name after a dot, or an index or a quoted name in brackets.
var pathStep = regexp.MustCompile(`^(?:\.([^.\[\]{|"'()?*\s]+)|\[(\d+)\]|\["([^"]*)"\]|\['([^']*)'\])`)

func splitTemplate(text string) ([]templatePart, error) {
	var parts []templatePart
	for text != "" {
		part, length := templatePart{}, strings.IndexAny(text, "{}")
		switch {
		case length < 0:
			part.text, length = text, len(text)
		case length > 0:
			part.text = text[:length]
		case strings.HasPrefix(text, "{{"), strings.HasPrefix(text, "}}"):
			part.text, length = text[:1], 2
		default:
			length = strings.IndexByte(text, '}') + 1
			if length < 2 {
				return nil, errors.New("a brace has no partner: close the placeholder, or double the brace to mean it literally")
			}
			var err error
			part, err = parsePlaceholder(text[:length])
			if err != nil {
				return nil, err
			}
		}
		parts, text = append(parts, part), text[length:]
	}
	return parts, nil
}

// parsePlaceholder takes a placeholder with its braces.
func parsePlaceholder(text string) (templatePart, error) {
	inner := text[1 : len(text)-1]
	if inner == "#" || isWildcard(inner) {
		return templatePart{kind: literalPart, text: inner}, nil
	}
	part := templatePart{text: text}
	inner, part.filter = cutFilter(inner)
	name, argument := inner, ""
	if i := strings.IndexAny(inner, ".["); i >= 0 {
		name, argument = inner[:i], inner[i:]
	}
	field, dotted := strings.CutPrefix(argument, ".")
	path, isPath := parsePath(argument)
	var err error
	switch {
	case name == "header" && dotted && field != "" && !strings.Contains(field, "{"):
		part.kind, part.name, err = headerPart, field, eval.CheckHeader(field)
	case name == "header" && len(path) == 1 && path[0] != "":
		part.kind, part.name, err = headerPart, path[0], eval.CheckHeader(path[0])
	case name == "body" && isPath:
		part.kind, part.path = bodyPart, path
	case name == "properties" && len(path) == 1:
		part.kind = propertyPart
		part.property, err = message.ParseProperty(path[0])
	case name == "death" && len(path) == 1:
		part.kind, part.name, err = deathPart, path[0], checkDeathField(path[0])
	case name == "subject" && dotted:
		part.kind, part.token, err = parseTokens(text, field)
	case inner == "subject":
		part.kind = subjectPart
	case inner == "origin":
		part.kind = originPart
	case inner == "exchange":
		part.kind = exchangePart
	case inner == "id":
		part.kind = idPart
	default:
		err = unknownPlaceholder(text)
	}
	return part, err
}

// cutFilter knows only the exact names of the filters, since a header's name may have a bar too.
func cutFilter(inner string) (string, filter) {
	if rest, ok := strings.CutSuffix(inner, "|escape"); ok {
		return rest, escapeFilter
	}
	if rest, ok := strings.CutSuffix(inner, "|unescape"); ok {
		return rest, unescapeFilter
	}
	return inner, noFilter
}

// parsePath reads steps such as .lines[0]["unit price"].
func parsePath(text string) (path []string, ok bool) {
	for text != "" {
		step := pathStep.FindStringSubmatch(text)
		if step == nil {
			return nil, false
		}
		path, text = append(path, strings.Join(step[1:], "")), text[len(step[0]):]
	}
	return path, true
}

// parseTokens reads the 2 or the 2.. of a placeholder for part of the subject.
func parseTokens(placeholder, argument string) (partKind, int, error) {
	kind := tokenPart
	digits, tail := strings.CutSuffix(argument, "..")
	if tail {
		kind = tailPart
	}
	token, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || token == 0 {
		return 0, 0, unknownPlaceholder(placeholder)
	}
	return kind, int(token), nil
}

// deathError is the one field of a death that an application writes.
const deathError = "error"

func checkDeathField(name string) error {
	if fields := message.DeathFieldNames(); !slices.Contains(fields, name) {
		return fmt.Errorf("%.80q is not a field of death: use one of %s", name, strings.Join(fields, ", "))
	}
	return nil
}
