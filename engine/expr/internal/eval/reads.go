package eval

import (
	"slices"

	"github.com/expr-lang/expr/ast"
)

// Reads is what expressions can read of a message. It may have more than they do read, and never has less.
type Reads struct {
	// Names are such as subject and death. They have "headers" only if any header may be read.
	Names []string
	// Headers are those that are read by a constant name.
	Headers []string
}

// ReadsOf returns what the expressions can read between them. It passes over one that cannot be parsed.
func ReadsOf(sources ...string) Reads {
	var finder readsFinder
	for _, source := range sources {
		if tree, err := parse(source); err == nil {
			ast.Walk(&tree, &finder)
		}
	}
	return finder.Reads
}

type readsFinder struct{ Reads }

// Visit is called for a node after its children.
func (f *readsFinder) Visit(n *ast.Node) {
	switch n := (*n).(type) {
	case *ast.IdentifierNode:
		if readers[n.Value] != nil {
			f.Names = append(f.Names, n.Value)
		}
	case *ast.MemberNode:
		container, isName := n.Node.(*ast.IdentifierNode)
		key, isConstant := n.Property.(*ast.StringNode)
		if isName && isConstant && container.Value == "headers" {
			f.Names, f.Headers = f.Names[:len(f.Names)-1], append(f.Headers, key.Value)
		}
	}
}

// CompileParked compiles an expression that may have any value, and can also read the fields of Parked.
func CompileParked(source string) (*Expression, error) {
	if !slices.ContainsFunc(ReadsOf(source).Names, func(name string) bool { return slices.Contains(parkedOnly, name) }) {
		return Compile(source)
	}
	// Only a condition has those names, and an object's member passes for one whatever its type.
	return asParkedCondition.load("{value: (" + source + "\n)}.value")
}
