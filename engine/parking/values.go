package parking

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// maxValueText bounds a value that is kept whole. A longer one is told from others by its hash.
const maxValueText = 200

// ValueCounts is parked messages counted by the value of an expression.
type ValueCounts struct {
	// Values has the commonest first, and Others counts the records that have none of them.
	Values []ValueCount
	Others uint64
	// Overflowed means that there were more than MaxGroups values, so that a common one may be among the Others.
	Overflowed bool
}

// ValueCount is how many records have one value.
type ValueCount struct {
	// Value is written as in an expression, so a text has quotes. A long one is cut.
	Value string `json:"value"`
	Count uint64 `json:"count"`
	// Where holds for exactly those records, if it takes the place of the selection's own.
	Where string `json:"where"`
}

// CountBy counts the selected records by the value of an expression, and returns at most limit values.
func (s *Store) CountBy(ctx context.Context, sel Selection, by string, limit int) (ValueCounts, error) {
	_, span, err := s.Log.Count(ctx, sel.Kind)
	if err != nil {
		return ValueCounts{}, err
	}
	sel.Span = &span
	values := newTally[value]()
	var total uint64
	err = s.count(ctx, query{Selection: sel, by: by}, func(m match) bool {
		values.add(m.value)
		total++
		return true
	})
	if err != nil {
		return ValueCounts{}, err
	}
	commonest := make([]value, 0, len(values.counts))
	for v := range values.counts {
		commonest = append(commonest, v)
	}
	slices.SortFunc(commonest, func(a, b value) int {
		return cmp.Or(cmp.Compare(values.counts[b], values.counts[a]), cmp.Compare(a.text, b.text), cmp.Compare(a.hash, b.hash), cmp.Compare(a.form, b.form))
	})
	result := ValueCounts{Others: total, Overflowed: values.overflowed}
	for _, v := range commonest[:min(limit, len(commonest))] {
		where := v.condition(by)
		if sel.Where != "" {
			where = parenthesize(sel.Where) + " && " + where
		}
		result.Values = append(result.Values, ValueCount{Value: v.String(), Count: values.counts[v], Where: where})
		result.Others -= values.counts[v]
	}
	return result, nil
}

// value is an expression's value in a form that is equal to another exactly when the same condition selects both.
type value struct {
	form valueForm
	text string
	// hash is set if text is not the whole of it. It is the SHA-256 of the value's JSON, or of a text itself.
	hash string
}

type valueForm uint8

const (
	// asLiteral is nil, true, false or a number, and asText is a text without its quotes.
	asLiteral valueForm = iota
	asText
	// asJSON is anything else, such as a list or a time.
	asJSON
)

func valueOf(x *expr.Expression, in *expr.Input) (value, error) {
	result, err := x.Eval(in)
	if err != nil {
		return value{}, err
	}
	if text, ok := result.AsText(); ok {
		return newValue(asText, text), nil
	}
	if literal := literalOf(result); literal != "" {
		return value{form: asLiteral, text: literal}, nil
	}
	encoded, err := result.AppendJSON(nil)
	return newValue(asJSON, string(encoded)), err
}

// newValue copies the text, which may be part of a large body.
func newValue(form valueForm, text string) value {
	v := value{form: form, text: strings.Clone(message.Clip(text, maxValueText))}
	if len(text) > maxValueText || !utf8.ValidString(text) {
		v.hash = hashOf(text)
	}
	return v
}

func hashOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// literalOf writes 1.0 as 1, since the two are equal. It returns "" for a value that has no literal.
func literalOf(result expr.Result) string {
	scalar, err := result.Scalar()
	if err != nil {
		return ""
	}
	switch v := scalar.Native().(type) {
	case nil:
		return "nil"
	case string:
		return ""
	case float64:
		if v == math.Trunc(v) && math.Abs(v) < math.MaxInt64 {
			return strconv.FormatInt(int64(v), 10)
		}
		return strconv.FormatFloat(v, 'g', -1, 64)
	default:
		return fmt.Sprint(v)
	}
}

func (v value) String() string {
	if v.form == asText {
		return strconv.Quote(v.text)
	}
	return v.text
}

// condition returns one that holds if the expression by has this value.
func (v value) condition(by string) string {
	operand := parenthesize(by)
	if v.form == asLiteral {
		return operand + " == " + v.text
	}
	if v.form == asJSON {
		operand = "toJSON(" + operand + ")"
	}
	plain := operand + " == " + strconv.Quote(v.text)
	// Some comparisons are refused as likely mistakes, such as that of a subject with a wildcard.
	if _, err := expr.CompileParkedCondition(plain); err == nil && v.hash == "" {
		return plain
	}
	return fmt.Sprintf("sha256(string(%s)) == %q", operand, cmp.Or(v.hash, hashOf(v.text)))
}

// path matches an expression such as body.a or headers["a-b"].
var path = regexp.MustCompile(`^[\w.]+(\["[\w.-]+"\])?$`)

func parenthesize(source string) string {
	if path.MatchString(source) {
		return source
	}
	return "(" + source + ")"
}
