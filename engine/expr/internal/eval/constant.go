package eval

import (
	"slices"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"
)

// ReadsMessage reports whether the expression names anything that differs from one message to the next.
func (x *Expression) ReadsMessage() bool {
	tree, err := parser.Parse(x.String())
	return err == nil && nil != ast.Find(tree.Node, func(node ast.Node) bool {
		name, ok := node.(*ast.IdentifierNode)
		return ok && slices.Contains([]string{"subject", "id", "headers", "properties", "body", "text", "death"}, name.Value)
	})
}
