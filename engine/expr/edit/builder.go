package edit

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/expr/internal/rawjson"
	"wasmrouter/engine/message"
)

// maxEdits bounds the edits of one output, which are compared in pairs.
const maxEdits = 1024

// Builder collects the edits of one output. Each method refuses an edit that is not valid, or that conflicts with an earlier one.
type Builder struct{ rules []*rule }

// ValueError is an error in the text of an expression or a template, which it may quote.
type ValueError struct{ error }

// Header sets a header from a template.
func (b *Builder) Header(name, template string) error {
	parsed, err := expr.ParseTemplate(template, expr.TextSyntax)
	if err != nil {
		return ValueError{err}
	}
	return b.add(&rule{path: HeaderPath(name), template: &parsed, source: template})
}

// Set sets a path from an expression.
func (b *Builder) Set(path Path, source string) error {
	expression, err := compile(source)
	if err == nil && path.part == inProperties && parseLiteral(source) != nil {
		err = checkConstant(path.property, expression)
	}
	if err != nil {
		return ValueError{err}
	}
	return b.add(&rule{path: path, expression: expression, source: source})
}

// Remove removes a path.
func (b *Builder) Remove(path Path) error { return b.add(&rule{path: path}) }

func (b *Builder) add(r *rule) error {
	if len(b.rules) == maxEdits {
		return fmt.Errorf("an output has at most %d edits", maxEdits)
	}
	if err := r.check(); err != nil {
		return err
	}
	if i := slices.IndexFunc(b.rules, r.conflictsWith); i >= 0 {
		return fmt.Errorf("`%s` conflicts with `%s`, as they cannot both apply: keep one", r, b.rules[i])
	}
	b.rules = append(b.rules, r)
	return nil
}

// Build returns nil if there are no edits.
func (b *Builder) Build() (*Edits, error) {
	if len(b.rules) == 0 {
		return nil, nil
	}
	e := &Edits{all: b.rules}
	var inDocument []rawjson.Edit
	for _, r := range b.rules {
		switch {
		case r.path.part == inHeaders:
			e.headers = append(e.headers, r)
		case r.path.part == inProperties:
			e.properties = append(e.properties, r)
		case len(r.path.steps) == 0:
			e.wholeBody = r
		default:
			e.fields = append(e.fields, r)
			inDocument = append(inDocument, r.inDocument())
		}
	}
	var err error
	if inDocument != nil {
		e.editor, err = rawjson.NewEditor(inDocument)
	}
	return e, err
}

func (r *rule) inDocument() rawjson.Edit {
	if r.removes() {
		return rawjson.Edit{Path: r.path.steps, Action: rawjson.Remove}
	}
	return rawjson.Edit{Path: r.path.steps, Action: rawjson.Set}
}

// check refuses a path that cannot be set or removed.
func (r *rule) check() error {
	switch path := r.path; {
	case path.part == inBody && len(path.steps) == 0 && r.removes():
		return errors.New(`the body cannot be removed: name a field, or write set.body = '""' for an empty body`)
	case path.part != inHeaders:
		return nil
	case !r.removes() && strings.HasSuffix(path.String(), "*"):
		return errors.New("only remove can name several headers with *: name one header")
	case !r.removes():
		return message.CheckSettable(path.header)
	case path.header == "" && !path.isPrefix:
		return errors.New("a header must have a name")
	case !message.IsActive(path.header), path.isPrefix && path.matchesHeader(message.OriginalPrefix):
		return nil
	case strings.HasPrefix(path.header, "Router-"), path.header == "Nats-Msg-Id":
		return errors.New("the router writes this header itself, so it cannot be removed: for one that carries a property, write properties.NAME")
	default:
		path.header = message.OriginalPrefix + path.header
		return fmt.Errorf("the router renames a header that instructs a broker: write %s", path)
	}
}

func (r *rule) conflictsWith(other *rule) bool {
	a, b := r.path, other.path
	switch {
	case setsEncodingTwice(r, other), setsEncodingTwice(other, r):
		return true
	case a.part != b.part:
		return false
	case a.part == inBody:
		return rawjson.Conflict(r.inDocument(), other.inDocument())
	case r.removes() && other.removes():
		return false
	case a.part == inHeaders:
		// Headers are removed before any is set, so a prefix conflicts with nothing.
		return !a.isPrefix && !b.isPrefix && strings.EqualFold(a.header, b.header)
	default:
		return a.property == b.property
	}
}

// setsEncodingTwice reports whether one rule sets the property content_encoding and the other sets its header.
func setsEncodingTwice(property, header *rule) bool {
	return !property.removes() && property.path.part == inProperties && property.path.property == message.ContentEncoding &&
		!header.removes() && header.path.part == inHeaders && message.ContentEncoding.IsHeader(header.path.header)
}

var (
	// expressionSign finds what plain text is unlikely to have.
	expressionSign = regexp.MustCompile("[\"'`(\\[{“‘]|\\b(?:body|headers?|properties|death)\\??\\.")
	// date compiles, as two subtractions.
	date = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)
	word = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// compile explains the commonest mistake, which is text without quotes of its own inside TOML's.
func compile(source string) (*expr.Expression, error) {
	expression, err := expr.Compile(source)
	if err == nil && !date.MatchString(source) || expressionSign.MatchString(source) {
		return expression, err
	}
	advice := fmt.Sprintf("is an expression, in which text needs quotes of its own: write '%s'", strconv.Quote(source))
	if word.MatchString(source) {
		advice += fmt.Sprintf(`, or "body.%s" for a field`, source)
	}
	return nil, errors.New(advice)
}

// checkConstant refuses a property's value that would fail every message.
func checkConstant(property message.Property, constant *expr.Expression) error {
	result, err := constant.Eval(expr.NewInput(new(message.Message), nil))
	if err != nil || result.IsNil() {
		return err
	}
	value, err := result.Scalar()
	if err != nil {
		return err
	}
	if property == message.ContentEncoding && !isKnownEncoding(value.String()) {
		return errors.New("the router cannot write a body in this encoding: it knows " + knownEncodings)
	}
	return new(message.Properties).Set(property, value.String())
}
