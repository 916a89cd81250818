package eval

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/expr-lang/expr/ast"
)

// compiler turns expr's syntax tree into nodes.
type compiler struct {
	err error
	// loopDepth is how many predicates are around what it compiles.
	loopDepth int
	variables []*variable
	// inLoop is set while it compiles what runs for each element of a list.
	inLoop    bool
	cached    int
	readsText bool
}

// runFunc computes a node's value.
type runFunc = func(e *evaluation) value

func (c *compiler) fail(err error) runFunc {
	c.err = cmp.Or(c.err, err)
	return nil
}

func (c *compiler) compile(n ast.Node) *node {
	if v, ok := literalOf(n); ok {
		return &node{location: n.Location(), run: func(*evaluation) value { return v }}
	}
	if c.isCacheable(n) {
		return c.compileCached(n)
	}
	return &node{location: n.Location(), run: c.compileKind(n)}
}

func literalOf(n ast.Node) (value, bool) {
	switch n := n.(type) {
	case *ast.NilNode:
		return nil, true
	case *ast.BoolNode:
		return n.Value, true
	case *ast.IntegerNode:
		return n.Value, true
	case *ast.FloatNode:
		return n.Value, true
	case *ast.StringNode:
		return n.Value, true
	case *ast.ConstantNode:
		return n.Value, true
	case *ast.BytesNode:
		return n.Value, true
	case *ast.ArrayNode:
		// Evaluations can share it, since a list that keeps its items never changes.
		items := make([]value, len(n.Nodes))
		for i, element := range n.Nodes {
			var ok bool
			items[i], ok = literalOf(element)
			if !ok {
				return nil, false
			}
		}
		return listOf(items), true
	default:
		return nil, false
	}
}

func (c *compiler) compileKind(n ast.Node) runFunc {
	switch n := n.(type) {
	case *ast.IdentifierNode:
		return c.name(n.Value)
	case *ast.PointerNode:
		if n.Name == "index" {
			return func(e *evaluation) value { return e.index }
		}
		return func(e *evaluation) value { return e.item }
	case *ast.ChainNode:
		return c.compile(n.Node).run
	case *ast.MemberNode:
		container, key := c.compile(n.Node), c.operand(n.Property)
		return func(e *evaluation) value { return e.memberOf(e.eval(container), e.eval(key)) }
	case *ast.SliceNode:
		return c.slice(n)
	case *ast.ArrayNode:
		return c.listLiteral(n)
	case *ast.MapNode:
		return c.objectLiteral(n)
	case *ast.UnaryNode:
		return c.unary(n)
	case *ast.BinaryNode:
		return c.binary(n)
	case *ast.ConditionalNode:
		return c.conditional(n)
	case *ast.BuiltinNode:
		return c.builtin(n)
	case *ast.CallNode:
		return c.ownCall(n)
	case *ast.VariableDeclaratorNode:
		return c.let(n)
	default:
		return c.fail(errors.New("write one expression: a semicolon can only end a let"))
	}
}

func (c *compiler) name(name string) runFunc {
	if v, distance := c.lookUp(name); v != nil {
		return func(e *evaluation) value { return e.scope.at(distance) }
	}
	if _, isFunction := ownFunctions[name]; isFunction {
		return c.fail(fmt.Errorf("%s is a function: write %[1]s() with its arguments", name))
	}
	read, ok := readers[name]
	if !ok {
		return c.fail(fmt.Errorf("%s is not available: use %s", name, nameList))
	}
	c.readsText = c.readsText || name == "text"
	return read
}

func (c *compiler) operands(nodes []ast.Node) []*node {
	compiled := make([]*node, len(nodes))
	for i, n := range nodes {
		compiled[i] = c.operand(n)
	}
	return compiled
}

func (c *compiler) slice(n *ast.SliceNode) runFunc {
	source := c.operand(n.Node)
	from := c.compile(cmp.Or[ast.Node](n.From, &ast.IntegerNode{Value: 0}))
	to := c.compile(cmp.Or[ast.Node](n.To, &ast.IntegerNode{Value: math.MaxInt}))
	return func(e *evaluation) value {
		v := e.eval(source)
		if v == nil {
			return nil
		}
		return slice(e, v, e.eval(from), e.eval(to))
	}
}

func (c *compiler) listLiteral(n *ast.ArrayNode) runFunc {
	elements := c.operands(n.Nodes)
	return func(e *evaluation) value {
		items := make([]value, len(elements))
		for i, element := range elements {
			items[i] = e.evalVerbatim(element)
		}
		return listOf(items)
	}
}

func (c *compiler) objectLiteral(n *ast.MapNode) runFunc {
	var keys, members []*node
	for _, pair := range n.Pairs {
		pair := pair.(*ast.PairNode)
		keys, members = append(keys, c.operand(pair.Key)), append(members, c.operand(pair.Value))
	}
	return func(e *evaluation) value {
		values := make(map[string]value, len(keys))
		names := make([]string, 0, len(keys))
		for i := range keys {
			key := e.eval(keys[i])
			name, ok := key.(string)
			if !ok {
				return e.fail("a key must be text, but is %s", kindOf(key))
			}
			member := e.evalVerbatim(members[i])
			// In a literal, the first of a repeated key wins.
			if _, repeated := values[name]; !repeated {
				values[name], names = member, append(names, name)
			}
		}
		return &builtObject{values: values, names: names}
	}
}

func (c *compiler) unary(n *ast.UnaryNode) runFunc {
	switch n.Operator {
	case "+":
		return c.operand(n.Node).run
	case "-":
		return c.call(`"-"`, negate, n.Node)
	}
	// `a not in b` is a comparison, so false if a is missing, while `not (a in b)` is
	// then true. They parse alike, but in the first both nodes have one location.
	if inner, ok := n.Node.(*ast.BinaryNode); ok && inner.Location() == n.Location() {
		return c.comparison(inner, false)
	}
	operand := c.compile(n.Node)
	return func(e *evaluation) value { return !e.truthOf(e.eval(operand)) }
}

func (c *compiler) binary(n *ast.BinaryNode) runFunc {
	if operator, ok := operators[n.Operator]; ok {
		return c.call(`"`+n.Operator+`"`, operator, n.Left, n.Right)
	}
	switch n.Operator {
	case "..":
		return c.fail(errors.New("ranges are not available: compare with >= and <="))
	case "??":
		left, right := c.operand(n.Left), c.operand(n.Right)
		return func(e *evaluation) value {
			if v := e.evalVerbatim(left); v != nil {
				return v
			}
			return e.evalVerbatim(right)
		}
	case "and", "&&":
		left, right := c.compile(n.Left), c.compile(n.Right)
		return func(e *evaluation) value { return e.truthOf(e.eval(left)) && e.truthOf(e.eval(right)) }
	case "or", "||":
		left, right := c.compile(n.Left), c.compile(n.Right)
		return func(e *evaluation) value { return e.truthOf(e.eval(left)) || e.truthOf(e.eval(right)) }
	case "==", "!=":
		// Comparing with nil itself asks whether the field is there.
		if _, ok := n.Right.(*ast.NilNode); ok {
			return c.nilTest(n.Left, n.Operator == "==")
		}
		if _, ok := n.Left.(*ast.NilNode); ok {
			return c.nilTest(n.Right, n.Operator == "==")
		}
	}
	return c.comparison(n, true)
}

func (c *compiler) nilTest(n ast.Node, wantNil bool) runFunc {
	operand := c.compile(n)
	return func(e *evaluation) value {
		text := e.text
		isNil := e.eval(operand) == nil
		e.text = text
		return isNil == wantNil
	}
}

// comparison compiles a node that is true if neither side is nil and the operator gives want.
func (c *compiler) comparison(n *ast.BinaryNode, want bool) runFunc {
	compare, compileRight := comparisons[n.Operator], c.operand
	switch n.Operator {
	case "in":
		compileRight = c.searchedOperand
	case "matches":
		pattern, err := patternOf("matches", n.Right)
		if err != nil {
			return c.fail(err)
		}
		compare = matching(pattern)
	}
	if compare == nil {
		return c.fail(fmt.Errorf("the operator %s is not available", n.Operator))
	}
	left, right := c.operand(n.Left), compileRight(n.Right)
	return func(e *evaluation) value {
		// The operands' text is no longer in use once they are compared.
		defer func(text int) { e.text = text }(e.text)
		a, b := e.eval(left), e.eval(right)
		if a == nil || b == nil {
			return false
		}
		matched, ok := compare(e, a, b)
		if !ok {
			return e.fail("%q cannot compare %s with %s", n.Operator, kindOf(a), kindOf(b))
		}
		return matched == want
	}
}

func (c *compiler) conditional(n *ast.ConditionalNode) runFunc {
	test, then, otherwise := c.compile(n.Cond), c.operand(n.Exp1), c.operand(n.Exp2)
	return func(e *evaluation) value {
		if e.truthOf(e.eval(test)) {
			return e.evalVerbatim(then)
		}
		return e.evalVerbatim(otherwise)
	}
}
