// Package eval evaluates the expressions of a routes file on a message.
//
// The expr library parses an expression and checks its types, and supplies the
// arithmetic and the functions on numbers and text. Its virtual machine is not
// used, because it can loop only over a list that is decoded in memory.
//
// A missing field is nil. Nil passes through arithmetic and functions, and a
// comparison with it is false.
//
// Of the router, it imports only content, rawjson and message.
package eval

import (
	"errors"
	"fmt"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"

	"wasmrouter/engine/message"
)

// maxLoggedCondition bounds how much of a condition a log line repeats.
const maxLoggedCondition = 256

// Expression is a compiled expression. It is safe for concurrent use.
type Expression struct {
	root   *node
	source file.Source
	// cached is how many of its nodes keep their value during an evaluation.
	cached    int
	readsText bool
	isFalse   bool
}

// Condition is a compiled expression that is true or false. It is safe for concurrent use.
type Condition struct{ expression *Expression }

// use is what an expression is for, which decides the names that it can read and the value that it must have.
type use uint8

const (
	asValue use = iota
	asCondition
	asParkedCondition
)

// Compile checks and compiles an expression that may have any value.
func Compile(source string) (*Expression, error) { return asValue.load(source) }

// CompileCondition checks and compiles a condition.
func CompileCondition(source string) (*Condition, error) { return asCondition.loadCondition(source) }

// CompileParkedCondition compiles a condition that can also read the fields of Parked.
func CompileParkedCondition(source string) (*Condition, error) {
	return asParkedCondition.loadCondition(source)
}

func (u use) loadCondition(source string) (*Condition, error) {
	x, err := u.load(source)
	if err != nil {
		return nil, err
	}
	return &Condition{x}, nil
}

// load compiles an expression, or says what to write instead.
func (u use) load(source string) (*Expression, error) {
	if strings.TrimSpace(source) == "" {
		return nil, fmt.Errorf("the expression is empty: %s", u.advice())
	}
	// expr rejects a bad pattern before the tree can be seen, so the tree is checked first.
	if tree, err := parse(source); err == nil {
		if err := checkMeaning(source, tree); err != nil {
			return nil, err
		}
	}
	x, err := u.compile(source)
	if err == nil && hasHyphens(source) {
		err = errors.New("a field's name has a hyphen, which is a minus: write the name in brackets and quotes")
	}
	if err != nil {
		return nil, u.explain(source, err)
	}
	return x, nil
}

// options tell expr the names, the functions and the type of the result.
func (u use) options() []expr.Option {
	env := expr.Env(names{})
	if u == asParkedCondition {
		env = expr.Env(parkedNames{})
	}
	options := []expr.Option{env, expr.Optimize(false)}
	if u != asValue {
		options = append(options, expr.AsBool())
	}
	// expr wants a function for its virtual machine, which never runs.
	unused := func(...any) (any, error) { return nil, errors.ErrUnsupported }
	for name, f := range ownFunctions {
		options = append(options, expr.Function(name, unused, f.types...))
	}
	return options
}

func (u use) compile(source string) (*Expression, error) {
	r := rewrite(source)
	checked, err := expr.Compile(r.String(), u.options()...)
	if _, located := errors.AsType[*file.Error](err); err != nil && !located {
		return nil, fmt.Errorf("%w: %s", err, u.advice())
	} else if err != nil {
		return nil, r.restoreError(err)
	}
	tree, err := r.restore(checked.Node())
	if err != nil {
		return nil, err
	}
	var c compiler
	root := c.compile(tree)
	if c.err != nil {
		return nil, c.err
	}
	literal, ok := tree.(*ast.BoolNode)
	return &Expression{root: root, source: file.NewSource(source), cached: c.cached, readsText: c.readsText, isFalse: ok && !literal.Value}, nil
}

// String returns the expression as it was written.
func (x *Expression) String() string { return x.source.String() }

// ReadsText reports whether the expression uses the name text.
func (x *Expression) ReadsText() bool { return x.readsText }

// Eval computes the expression's value. An error may quote the message.
func (x *Expression) Eval(in *Input) (Result, error) {
	e := newEvaluation(in, x.cached)
	v := e.evalVerbatim(x.root)
	if e.err != nil {
		return Result{}, x.errorOf(e)
	}
	// Reading the result computes its long lists again.
	e.renew()
	return Result{v, e}, nil
}

// errorOf adds the place in the expression to the error of an evaluation.
func (x *Expression) errorOf(e *evaluation) *evalError {
	located := *e.err
	if e.failedAt != nil && !located.inBody {
		located.problem += fmt.Sprintf(", at column %d of the expression", (&file.Error{Location: e.failedAt.location}).Bind(x.source).Column+1)
	}
	return &located
}

// String returns the condition as it was written.
func (c *Condition) String() string { return c.expression.String() }

// IsFalse reports whether the condition is the literal false.
func (c *Condition) IsFalse() bool { return c.expression.isFalse }

// Matches evaluates the condition. An error is a *message.Failure.
func (c *Condition) Matches(in *Input) (bool, error) {
	e := newEvaluation(in, c.expression.cached)
	matched := e.truthOf(e.eval(c.expression.root))
	if e.err == nil {
		return matched, nil
	}
	err := c.expression.errorOf(e)
	failure := message.NewFailure(message.ConditionFailed, err.Error())
	failure.Summary = "`" + message.Clip(c.String(), maxLoggedCondition) + "`: " + err.problem
	return false, failure
}
