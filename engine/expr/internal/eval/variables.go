package eval

import (
	"slices"

	"github.com/expr-lang/expr/ast"
)

// variable is a name that `let` has declared, as the compiler sees it.
type variable struct {
	name string
	// loopDepth is how many loops are around the declaration.
	loopDepth int
	// isRead is set once an operand has read it.
	isRead bool
}

// scope holds the value of the innermost variable, and never changes.
type scope struct {
	value value
	outer *scope
}

func (c *compiler) let(n *ast.VariableDeclaratorNode) runFunc {
	bound := c.operand(n.Value)
	c.variables = append(c.variables, &variable{name: n.Name, loopDepth: c.loopDepth})
	rest := c.operand(n.Expr)
	c.variables = c.variables[:len(c.variables)-1]
	return func(e *evaluation) value { return e.evalIn(&scope{e.evalVerbatim(bound), e.scope}, rest) }
}

// lookUp returns a variable, or nil, and how many were declared after it. expr refuses a name that is declared twice.
func (c *compiler) lookUp(name string) (v *variable, distance int) {
	i := slices.IndexFunc(c.variables, func(v *variable) bool { return v.name == name })
	if i < 0 {
		return nil, 0
	}
	return c.variables[i], len(c.variables) - 1 - i
}

func (s *scope) at(distance int) value {
	for range distance {
		s = s.outer
	}
	return s.value
}

func (e *evaluation) evalIn(s *scope, n *node) value {
	outer := e.scope
	e.scope = s
	v := e.evalVerbatim(n)
	e.scope = outer
	return v
}

// withScope ties a predicate to the variables of this moment, for a list that is computed again later.
func (e *evaluation) withScope(predicate *node) *node {
	s := e.scope
	return &node{location: predicate.location, run: func(e *evaluation) value { return e.evalIn(s, predicate) }}
}
