package edit

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"

	"wasmrouter/engine/expr/internal/rawjson"
	"wasmrouter/engine/message"
)

// part is the part of a message that a Path leads into.
type part uint8

const (
	inBody part = iota
	inHeaders
	inProperties
)

// Path names what an edit changes.
type Path struct {
	part part
	// steps is empty for the whole body.
	steps  []rawjson.Step
	header string
	// isPrefix means every header whose name begins with header.
	isPrefix bool
	property message.Property
}

// maxSteps bounds a path, and so the depth of the editor's recursion.
const maxSteps = 32

const (
	plainNamePattern   = `[\pL\pM\pN_$@:-]+`
	plainHeaderPattern = `[^\s\pZ\pC\[\]"',*]+`
)

var (
	pathStart   = regexp.MustCompile(`^(?:body|headers|properties)\b`)
	plainName   = regexp.MustCompile(`^` + plainNamePattern + `$`)
	plainHeader = regexp.MustCompile(`^` + plainHeaderPattern + `$`)
	// nextStep has a group for a name after a dot, for a name in quotes, and for a position.
	nextStep = regexp.MustCompile(`^(?:\.(` + plainNamePattern + `)|\[("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')\]|\[(\d{0,9})\])`)
	// headerAfterDot has a group for the name, and for the star that makes it a prefix.
	headerAfterDot = regexp.MustCompile(`^\.(` + plainHeaderPattern + `)?(\*)?$`)
	// listStep finds a TOML key that was probably meant as a path.
	listStep = regexp.MustCompile(`\[\d*\](?:$|[.\[])`)
)

// ParsePath reads a path such as body.lines[].note, body["a.b"], headers.x-trace or properties.type.
func ParsePath(text string) (Path, error) {
	root := pathStart.FindString(text)
	rest := text[len(root):]
	if root == "" {
		return Path{}, errors.New("a path begins with body, headers or properties, as in body.card, headers.X-Trace or properties.reply_to")
	}
	if match := headerAfterDot.FindStringSubmatch(rest); root == "headers" && match != nil && rest != "." {
		return Path{part: inHeaders, header: match[1], isPrefix: match[2] != ""}, nil
	}
	steps, err := parseSteps(root, rest)
	switch {
	case err != nil:
		return Path{}, err
	case root == "body":
		return bodyPath(steps)
	case len(steps) != 1 || steps[0].Kind != rawjson.ByName:
		return Path{}, fmt.Errorf("%s takes one name: write %s.NAME", root, root)
	case root == "headers":
		return HeaderPath(steps[0].Name), nil
	}
	property, err := message.ParseProperty(steps[0].Name)
	return Path{part: inProperties, property: property}, err
}

func parseSteps(root, text string) ([]rawjson.Step, error) {
	var steps []rawjson.Step
	for text != "" && len(steps) <= maxSteps {
		match := nextStep.FindStringSubmatch(text)
		if match == nil && root != "body" {
			return nil, fmt.Errorf(`%.40q is not understood: write %s.NAME, or %s["any name"]`, text, root, root)
		}
		if match == nil {
			return nil, fmt.Errorf(`%.40q is not understood: write .name or ["any name"] for a field, [] for every element of a list, and [0] for the first`, text)
		}
		step := rawjson.Step{Name: match[1]}
		switch {
		case match[2] != "":
			literal, ok := parseLiteral(match[2]).(*ast.StringNode)
			if !ok {
				return nil, fmt.Errorf("the name %.80s has a backslash that is no escape: double it", match[2])
			}
			step.Name = literal.Value
		case match[0] == "[]":
			step.Kind = rawjson.Each
		case match[3] != "":
			step.Kind = rawjson.ByPosition
			step.Position, _ = strconv.Atoi(match[3]) // It has at most nine digits.
		}
		steps, text = append(steps, step), text[len(match[0]):]
	}
	return steps, nil
}

// parseLiteral returns nil unless source is one text, number, boolean or nil.
func parseLiteral(source string) ast.Node {
	tree, err := parser.Parse(source)
	if err != nil {
		return nil
	}
	switch tree.Node.(type) {
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.NilNode:
		return tree.Node
	default:
		return nil
	}
}

func bodyPath(steps []rawjson.Step) (Path, error) {
	if len(steps) > maxSteps {
		return Path{}, fmt.Errorf("a path has at most %d steps", maxSteps)
	}
	return Path{part: inBody, steps: steps}, nil
}

// HeaderPath returns the path of the header with this name.
func HeaderPath(name string) Path { return Path{part: inHeaders, header: name} }

// KeyPath reads the TOML keys beneath set. The first is a path, and each of the others is a name.
func KeyPath(keys []string) (Path, error) {
	first, names := keys[0], keys[1:]
	switch {
	case len(names) == 0:
		return ParsePath(first)
	case first == "headers":
		return HeaderPath(strings.Join(names, ".")), nil
	}
	text := first
	for _, name := range names {
		text += formatStep(rawjson.Step{Name: name})
	}
	if listStep.MatchString(strings.Join(names, ".")) {
		return Path{}, fmt.Errorf("a key in quotes is one field's name: write set.%q for a list's elements, or set.'%s' for a field of this very name",
			strings.Join(keys, "."), text)
	}
	return ParsePath(text)
}

// String returns the path as ParsePath reads it.
func (p Path) String() string {
	switch {
	case p.part == inProperties:
		return "properties." + p.property.String()
	case p.isPrefix:
		return "headers." + p.header + "*"
	case p.part == inHeaders && plainHeader.MatchString(p.header):
		return "headers." + p.header
	case p.part == inHeaders:
		return "headers[" + strconv.Quote(p.header) + "]"
	}
	text := "body"
	for _, step := range p.steps {
		text += formatStep(step)
	}
	return text
}

func formatStep(step rawjson.Step) string {
	switch {
	case step.Kind == rawjson.Each:
		return "[]"
	case step.Kind == rawjson.ByPosition:
		return "[" + strconv.Itoa(step.Position) + "]"
	case plainName.MatchString(step.Name):
		return "." + step.Name
	default:
		return "[" + strconv.Quote(step.Name) + "]"
	}
}

// matchesHeader reports whether p names a header, in upper or lower case. The path of a header that the router
// has renamed also names its older values, which have the prefix several times.
func (p Path) matchesHeader(name string) bool {
	const prefix = message.OriginalPrefix
	if p.isPrefix {
		return len(name) >= len(p.header) && strings.EqualFold(name[:len(p.header)], p.header)
	}
	for len(name) > len(p.header) && strings.HasPrefix(name, prefix+prefix) {
		name = name[len(prefix):]
	}
	return strings.EqualFold(name, p.header)
}
