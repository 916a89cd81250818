package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strconv"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"
)

// An evaluation may take baseSteps, and stepsPerByte more for each byte of the
// body. That allows many passes over a body, but not one for each element.
const (
	baseSteps    = 1 << 20
	stepsPerByte = 8
)

// Condition is a compiled `when`. It is safe for concurrent use.
type Condition struct {
	program *vm.Program
	never   bool
	source  string
}

// conditionNames are what the author of a condition sees.
type conditionNames struct {
	Subject string         `expr:"subject"`
	ID      string         `expr:"id"`
	Headers map[string]any `expr:"headers"`
	Body    any            `expr:"body"`
}

// conditionScope is what the rewritten condition sees.
type conditionScope struct {
	Facts *Facts `expr:"$facts"`
}

// CompileCondition checks and compiles a `when`.
func CompileCondition(source string) (*Condition, error) {
	// Names and types are checked as written, so that errors speak of the user's own text.
	written, err := expr.Compile(source, expr.Env(conditionNames{}), expr.AsBool(), expr.Optimize(false))
	if err != nil {
		return nil, oneLine(err)
	}
	rewriter := &conditionRewriter{done: map[ast.Node]ast.Node{}}
	program, err := expr.Compile(source, append([]expr.Option{expr.Env(conditionScope{}), expr.Patch(rewriter)}, conditionCalls...)...)
	if rewriter.err != nil {
		return nil, rewriter.err
	}
	if err != nil {
		return nil, oneLine(err)
	}
	literal, ok := written.Node().(*ast.BoolNode)
	return &Condition{source: source, program: program, never: ok && !literal.Value}, nil
}

// oneLine drops the excerpt that expr draws under its errors.
func oneLine(err error) error {
	if located, ok := errors.AsType[*file.Error](err); ok {
		return fmt.Errorf("%s, at column %d", located.Message, located.Column+1)
	}
	return err
}

// String returns the condition as it was written.
func (c *Condition) String() string { return c.source }

// Never reports whether the condition is the literal false.
func (c *Condition) Never() bool { return c.never }

// Holds evaluates the condition. An error is a *Failure.
func (c *Condition) Holds(f *Facts) (bool, error) {
	f.steps = baseSteps + stepsPerByte*len(f.message.Body)
	result, err := expr.Run(c.program, conditionScope{Facts: f})
	if err != nil {
		return false, Fail(ConditionFailed, oneLine(err).Error())
	}
	holds, err := truthOf(result)
	if err != nil {
		return false, Fail(ConditionFailed, err.Error())
	}
	return holds, nil
}

// Facts is one message as conditions see it. It decodes the headers and the
// body at most once, when a condition reads them. One goroutine uses it at a time.
type Facts struct {
	message *Envelope
	headers map[string]any
	parsed  bool
	body    any
	bodyErr error
	// steps is what the running evaluation has left.
	steps int
}

// NewFacts returns the facts of a message.
func NewFacts(m *Envelope) *Facts { return &Facts{message: m} }

func (f *Facts) read(name string) (any, error) {
	switch name {
	case "subject":
		return f.message.Subject, nil
	case "id":
		return f.message.ID, nil
	case "headers":
		if f.headers == nil {
			f.headers = make(map[string]any, len(f.message.Headers))
			for _, header := range f.message.Headers {
				f.headers[header.Name] = header.Value.Native()
			}
		}
		return f.headers, nil
	default:
		if !f.parsed {
			f.parsed = true
			f.body, f.bodyErr = parseBody(f.message.Body)
		}
		return f.body, f.bodyErr
	}
}

// spend charges the evaluation for one pass over a value.
func (f *Facts) spend(value any) error {
	if f.steps -= weightOf(value); f.steps < 0 {
		return errors.New("the condition takes too many steps on this message")
	}
	return nil
}

func weightOf(value any) int {
	weight := 1
	switch value := value.(type) {
	case string:
		weight += len(value) / 16
	case []any:
		for _, element := range value {
			weight += weightOf(element)
		}
	case map[string]any:
		for _, element := range value {
			weight += weightOf(element)
		}
	}
	return weight
}

func parseBody(body []byte) (any, error) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, fmt.Errorf("the body is not JSON (%w)", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("the body is not JSON (more follows the first value)")
	}
	return exactNumbers(value), nil
}

// maxExactDigits bounds big integers, which take quadratic time to read.
const maxExactDigits = 100

// exactNumbers replaces each json.Number in place, keeping integers whole.
func exactNumbers(value any) any {
	switch value := value.(type) {
	case json.Number:
		text := string(value)
		if len(text) <= maxExactDigits && !strings.ContainsAny(text, ".eE") {
			if small, err := strconv.Atoi(text); err == nil {
				return small
			}
			large, _ := new(big.Int).SetString(text, 10)
			return large
		}
		number, _ := value.Float64() // out of range is infinity, which still compares rightly
		return number
	case []any:
		for i, element := range value {
			value[i] = exactNumbers(element)
		}
	case map[string]any:
		for name, element := range value {
			value[name] = exactNumbers(element)
		}
	}
	return value
}
