package eval

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"
)

func (c *compiler) builtin(n *ast.BuiltinNode) runFunc {
	switch {
	case n.Name == "date" && len(n.Arguments) > 2, n.Name == "now" && len(n.Arguments) > 0:
		return c.fail(fmt.Errorf("%s takes no time zone: every time is in UTC", n.Name))
	case n.Name == "toJSON":
		operand := c.operand(n.Arguments[0])
		return func(e *evaluation) value { return e.toJSON(operand) }
	}
	if f, ok := functions[n.Name]; ok {
		return c.call(n.Name, f, n.Arguments...)
	}
	if f, ok := loops[n.Name]; ok {
		return c.loop(n, f)
	}
	return c.fail(unavailableFunction(n.Name))
}

func unavailableFunction(name string) error {
	available := slices.Concat(slices.Collect(maps.Keys(functions)), slices.Collect(maps.Keys(loops)), slices.Collect(maps.Keys(ownFunctions)), []string{"toJSON"})
	slices.Sort(available)
	return fmt.Errorf("the function %s is not available: use %s", name, strings.Join(available, ", "))
}

// ownCall compiles a call of a method, or of a function that expr does not have.
func (c *compiler) ownCall(n *ast.CallNode) runFunc {
	switch callee := n.Callee.(type) {
	case *ast.IdentifierNode:
		if callee.Value == "replaceRegex" {
			return c.replaceRegex(n)
		}
		if f, ok := ownFunctions[callee.Value]; ok {
			return c.call(callee.Value, f.run, n.Arguments...)
		}
		return c.fail(unavailableFunction(callee.Value))
	case *ast.MemberNode:
		if name, ok := callee.Property.(*ast.StringNode); ok {
			if m, ok := methods[name.Value]; ok && m.arguments == len(n.Arguments) {
				return c.call(name.Value, m.run, append([]ast.Node{callee.Node}, n.Arguments...)...)
			}
		}
	}
	return c.fail(errors.New("the only method calls are Unix(), UnixMilli() and Format(layout) on a time, and Seconds() on a duration: write a function, as in upper(body.name)"))
}

func (c *compiler) replaceRegex(n *ast.CallNode) runFunc {
	pattern, err := patternOf("replaceRegex", n.Arguments[1])
	if err != nil {
		return c.fail(err)
	}
	replacer, err := newRegexReplacer(pattern)
	if err != nil {
		return c.fail(err)
	}
	return c.call("replaceRegex", replacer.replace, n.Arguments...)
}

func patternOf(user string, n ast.Node) (*regexp.Regexp, error) {
	literal, ok := n.(*ast.StringNode)
	if !ok {
		return nil, fmt.Errorf("%s takes a pattern in quotes", user)
	}
	return regexp.Compile(literal.Value)
}

// call compiles a function or an arithmetic operator. It evaluates the arguments
// from the last to the first, and is nil as soon as one of them is.
func (c *compiler) call(name string, f function, argumentNodes ...ast.Node) runFunc {
	operands := c.operands(argumentNodes)
	return func(e *evaluation) value {
		text := e.text
		arguments := make([]value, len(operands))
		for i, operand := range slices.Backward(operands) {
			arguments[i] = e.eval(operand)
			if arguments[i] == nil {
				return nil
			}
		}
		// A result takes the place of its arguments, whose text it may share.
		withArguments := e.text
		e.text = text
		result, ok := f(e, arguments)
		if !ok {
			kinds := make([]string, len(arguments))
			for i, argument := range arguments {
				kinds[i] = kindOf(argument)
			}
			return e.fail("%s cannot take %s", name, strings.Join(kinds, " and "))
		}
		e.spendOnGrowth(result, arguments)
		switch result.(type) {
		case bool, int, float64:
			e.text = text
		default:
			e.text = max(e.text, withArguments)
		}
		return result
	}
}

func (c *compiler) loop(n *ast.BuiltinNode, run loop) runFunc {
	source := c.loopOperand(n.Arguments[0])
	var predicate *node
	if len(n.Arguments) > 1 {
		written, ok := n.Arguments[1].(*ast.PredicateNode)
		if !ok {
			return c.fail(fmt.Errorf("%s takes a list and a predicate", n.Name))
		}
		outer := c.inLoop
		c.inLoop = true
		c.loopDepth++
		predicate = c.operand(written.Node)
		c.loopDepth--
		c.inLoop = outer
	}
	return func(e *evaluation) value {
		text := e.text
		v := e.eval(source)
		if v == nil {
			return nil
		}
		l := e.loopSource(n.Name, v)
		if l == nil {
			return nil
		}
		result := run(e, l, predicate)
		if _, isList := result.(list); !isList {
			e.text = text // The list's text is no longer in use.
		}
		return result
	}
}
