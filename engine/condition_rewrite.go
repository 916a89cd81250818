package engine

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
)

// conditionFunctions are the builtins whose cost follows the size of their
// arguments and whose result depends on nothing else.
var conditionFunctions = []string{
	"abs", "all", "any", "ceil", "count", "filter", "first", "float", "floor", "hasPrefix", "hasSuffix", "int",
	"last", "len", "lower", "map", "max", "min", "none", "one", "round", "split", "string", "sum",
	"trim", "trimPrefix", "trimSuffix", "type", "upper",
}

// conditionRewriter gives an expression the router's meaning. A missing field
// is nil, nil passes through arithmetic and functions, and a comparison with it
// is false. Every operation on a message's data is charged to its Facts.
type conditionRewriter struct {
	err       error
	variables int
	// done maps each node that was visited to what stands in its place.
	done map[ast.Node]ast.Node
}

// Visit rewrites one node. Its children are already done.
func (r *conditionRewriter) Visit(node *ast.Node) {
	// The middle of `a < b < c` is visited twice. By then it holds nodes made
	// here, which have no place in the source.
	original := *node
	if replacement, ok := r.done[original]; ok {
		*node = replacement
		return
	}
	if original.Location().To == 0 {
		return
	}
	if replacement := r.rewrite(original); replacement != nil {
		ast.Patch(node, replacement)
	}
	r.done[original], r.done[*node] = *node, *node
}

func (r *conditionRewriter) rewrite(node ast.Node) ast.Node {
	switch n := node.(type) {
	case *ast.IdentifierNode:
		if n.Value == "$env" {
			r.err = errors.New("$env is not available: use subject, id, headers or body")
		}
		return callNode("$read", factsNode(), &ast.StringNode{Value: n.Value})
	case *ast.MemberNode:
		return callNode("$field", factsNode(), n.Node, n.Property)
	case *ast.ChainNode:
		return n.Node
	case *ast.SliceNode:
		return r.unlessMissing(n, &n.Node)
	case *ast.UnaryNode:
		return r.unary(n)
	case *ast.BinaryNode:
		return r.binary(n)
	case *ast.ConditionalNode:
		n.Cond = callNode("$truth", n.Cond)
	case *ast.BuiltinNode:
		return r.builtin(n)
	case *ast.CallNode, *ast.VariableDeclaratorNode, *ast.SequenceNode:
		r.err = errors.New("a condition is one expression, with no let, semicolon or method call")
	}
	return nil
}

func (r *conditionRewriter) unary(n *ast.UnaryNode) ast.Node {
	if n.Operator == "-" || n.Operator == "+" {
		return r.unlessMissing(n, &n.Node)
	}
	// `a not in b` is a comparison, so false if a is missing, while `not (a in b)`
	// is then true. They parse alike but for where the `not` stands.
	if call, ok := n.Node.(*ast.CallNode); ok && call.Callee.String() == "$compare" {
		if left := call.Arguments[1]; n.Location().From > left.Location().From {
			call.Arguments[4] = &ast.BoolNode{Value: false}
			return call
		}
	}
	n.Node = callNode("$truth", n.Node)
	return nil
}

func (r *conditionRewriter) binary(n *ast.BinaryNode) ast.Node {
	switch n.Operator {
	case "??":
		return nil
	case "..":
		r.err = errors.New("ranges are not available: compare with >= and <=")
		return nil
	case "and", "&&", "or", "||":
		n.Left, n.Right = callNode("$truth", n.Left), callNode("$truth", n.Right)
		return nil
	case "+", "-", "*", "/", "%", "**", "^":
		return r.unlessMissing(n, &n.Left, &n.Right)
	case "matches":
		literal, ok := n.Right.(*ast.StringNode)
		if !ok {
			r.err = errors.New("matches takes a pattern in quotes")
			return nil
		}
		pattern, err := regexp.Compile(literal.Value)
		if err != nil {
			r.err = err
			return nil
		}
		n.Right = &ast.ConstantNode{Value: pattern}
	case "==", "!=":
		// Comparing with nil itself asks whether the field is there.
		_, leftNil := n.Left.(*ast.NilNode)
		_, rightNil := n.Right.(*ast.NilNode)
		if leftNil || rightNil {
			return nil
		}
	}
	return callNode("$compare", factsNode(), n.Left, &ast.StringNode{Value: n.Operator}, n.Right, &ast.BoolNode{Value: true})
}

func (r *conditionRewriter) builtin(n *ast.BuiltinNode) ast.Node {
	if !slices.Contains(conditionFunctions, n.Name) {
		r.err = fmt.Errorf("the function %s is not available: use %s", n.Name, strings.Join(conditionFunctions, ", "))
		return nil
	}
	var operands []*ast.Node
	for i, argument := range n.Arguments {
		predicate, ok := argument.(*ast.PredicateNode)
		if !ok {
			operands = append(operands, &n.Arguments[i])
		} else if n.Name != "map" && n.Name != "sum" {
			predicate.Node = callNode("$truth", predicate.Node)
		}
	}
	return r.unlessMissing(n, operands...)
}

// unlessMissing returns `let v = operand; v == nil ? nil : node`, for each of node's operands.
func (r *conditionRewriter) unlessMissing(node ast.Node, operands ...*ast.Node) ast.Node {
	for _, operand := range operands {
		r.variables++
		name := "$" + strconv.Itoa(r.variables)
		node = &ast.VariableDeclaratorNode{
			Name:  name,
			Value: callNode("$spend", factsNode(), *operand),
			Expr: &ast.ConditionalNode{
				Cond: &ast.BinaryNode{Operator: "==", Left: &ast.IdentifierNode{Value: name}, Right: &ast.NilNode{}},
				Exp1: callNode("$spend", factsNode(), &ast.NilNode{}), // nil, but of no known type
				Exp2: node,
			},
		}
		*operand = &ast.IdentifierNode{Value: name}
	}
	return node
}

func factsNode() ast.Node { return &ast.IdentifierNode{Value: "$facts"} }

func callNode(name string, arguments ...ast.Node) ast.Node {
	return &ast.CallNode{Callee: &ast.IdentifierNode{Value: name}, Arguments: arguments}
}
