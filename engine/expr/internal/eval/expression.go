// Package eval evaluates the expressions of a routes file on a message.
//
// The expr library parses an expression and checks its types, and supplies the
// arithmetic and the functions on numbers and text. Its virtual machine is not
// used, because it can loop only over a list that is decoded in memory.
//
// A missing field is nil. Nil passes through arithmetic and functions, and a
// comparison with it is false.
//
// Of the router, it imports only rawjson.
package eval

import (
	"errors"
	"fmt"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"

	"wasmrouter/engine/expr/internal/rawjson"
)

// Condition is a compiled expression that is true or false. It is safe for concurrent use.
type Condition struct {
	root   *node
	source file.Source
	// cached is how many of its nodes keep their value during an evaluation.
	cached  int
	isFalse bool
}

// names are the variables that an expression can read.
type names struct {
	Subject string         `expr:"subject"`
	ID      string         `expr:"id"`
	Headers map[string]any `expr:"headers"`
	Body    any            `expr:"body"`
}

// CompileCondition checks and compiles a condition.
func CompileCondition(source string) (*Condition, error) {
	checked, err := expr.Compile(source, expr.Env(names{}), expr.AsBool(), expr.Optimize(false))
	if located, ok := errors.AsType[*file.Error](err); ok {
		// This drops the excerpt that expr draws under its errors.
		return nil, fmt.Errorf("%s, at column %d", located.Message, located.Column+1)
	} else if err != nil {
		return nil, err
	}
	var c compiler
	root := c.compile(checked.Node())
	if c.err != nil {
		return nil, c.err
	}
	literal, ok := checked.Node().(*ast.BoolNode)
	return &Condition{root: root, source: checked.Source(), cached: c.cached, isFalse: ok && !literal.Value}, nil
}

// IsFalse reports whether the condition is the literal false.
func (c *Condition) IsFalse() bool { return c.isFalse }

// Matches evaluates the condition. An error is an *Error.
func (c *Condition) Matches(in *Input) (bool, error) {
	e := newEvaluation(in, c.cached)
	matched := e.truthOf(e.eval(c.root))
	if e.err == nil {
		return matched, nil
	}
	if e.failedAt != nil {
		e.err.Column = (&file.Error{Location: e.failedAt.location}).Bind(c.source).Column + 1
	}
	return false, e.err
}

// Error says why an expression has no value for a message.
type Error struct {
	// Problem holds nothing from the message.
	Problem string
	// Column is the place in the expression, counting from 1, or 0 for the whole of it.
	Column int
	// Excerpt may quote the message.
	Excerpt string
}

// Summary is the error without its excerpt.
func (e *Error) Summary() string {
	if e.Column == 0 {
		return e.Problem
	}
	return fmt.Sprintf("%s, at column %d", e.Problem, e.Column)
}

func (e *Error) Error() string {
	if e.Excerpt == "" {
		return e.Summary()
	}
	return e.Summary() + ": " + e.Excerpt
}

// Headers gives a message's headers in a new map, as nil, bool, int64, float64, string, []any and map[string]any.
type Headers interface {
	NativeHeaders() map[string]any
}

// Input is one message as expressions see it. It validates the body and converts
// the headers at most once, when an expression reads them. One goroutine uses it at a time.
type Input struct {
	Subject, ID string
	Headers     Headers
	// Body must not change while the Input is in use.
	Body []byte

	headers value
	// Once the body has been read, either document or bodyErr is set.
	document rawjson.Value
	bodyErr  error
	// container is the body's list or object, which keeps its index between expressions.
	container value
}

func (e *evaluation) headers() value {
	in := e.input
	if in.headers == nil {
		in.headers = fromNative(in.Headers.NativeHeaders())
	}
	return in.headers
}

func (e *evaluation) body() value {
	in := e.input
	if in.container != nil {
		return in.container
	}
	if in.document == "" && in.bodyErr == nil {
		in.document, in.bodyErr = rawjson.Parse(in.Body)
	}
	if in.bodyErr != nil {
		return e.failQuoting("the body is not JSON", in.bodyErr.Error())
	}
	body := e.fromJSON(in.document)
	if kind := in.document.Kind(); kind == rawjson.Array || kind == rawjson.Object {
		in.container = body
	}
	return body
}
