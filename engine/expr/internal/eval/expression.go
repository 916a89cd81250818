// Package eval evaluates the expressions of a routes file on a message.
//
// The expr library parses an expression and checks its types, and supplies the
// arithmetic and the functions on numbers and text. Its virtual machine is not
// used, because it can loop only over a list that is decoded in memory.
//
// A missing field is nil. Nil passes through arithmetic and functions, and a
// comparison with it is false.
//
// Of the router, it imports only rawjson and message.
package eval

import (
	"errors"
	"fmt"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"

	"wasmrouter/engine/expr/internal/rawjson"
	"wasmrouter/engine/message"
)

// maxLoggedCondition bounds how much of a condition a log line repeats.
const maxLoggedCondition = 256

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
	// expr rejects a bad pattern before the tree can be seen, so the tree is checked first.
	if tree, err := parser.Parse(source); err == nil {
		if err := checkMeaning(source, tree.Node); err != nil {
			return nil, err
		}
	}
	condition, err := compile(source)
	if err == nil && hasHyphens(source) {
		err = errors.New("a field's name has a hyphen, which is a minus: write the name in brackets and quotes")
	}
	if err != nil {
		return nil, explain(source, err)
	}
	return condition, nil
}

func compile(source string) (*Condition, error) {
	checked, err := expr.Compile(source, expr.Env(names{}), expr.AsBool(), expr.Optimize(false))
	if _, located := errors.AsType[*file.Error](err); err != nil && !located {
		return nil, fmt.Errorf("%w: %s", err, generalAdvice)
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

// String returns the condition as it was written.
func (c *Condition) String() string { return c.source.String() }

// IsFalse reports whether the condition is the literal false.
func (c *Condition) IsFalse() bool { return c.isFalse }

// Matches evaluates the condition. An error is a *message.Failure.
func (c *Condition) Matches(in *Input) (bool, error) {
	e := newEvaluation(in, c.cached)
	matched := e.truthOf(e.eval(c.root))
	if e.err == nil {
		return matched, nil
	}
	problem := e.err.problem
	if e.failedAt != nil {
		problem += fmt.Sprintf(", at column %d", (&file.Error{Location: e.failedAt.location}).Bind(c.source).Column+1)
	}
	detail := problem
	if e.err.excerpt != "" {
		detail += ": " + e.err.excerpt
	}
	failure := message.NewFailure(message.ConditionFailed, detail)
	failure.Summary = "`" + message.Clip(c.String(), maxLoggedCondition) + "`: " + problem
	return false, failure
}

// Input is one message as expressions see it. It validates the body and converts
// the headers at most once, when an expression reads them. One goroutine uses it at a time.
type Input struct {
	Subject, ID string
	Headers     message.Headers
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
		values := make(map[string]value, len(in.Headers))
		for _, header := range in.Headers {
			values[header.Name] = fromNative(header.Value.Native())
		}
		in.headers = &builtObject{values: values}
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
