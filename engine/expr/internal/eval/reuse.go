package eval

import "github.com/expr-lang/expr/ast"

// A loop's predicate can read parts of the message other than its element, as in
// any(body.lines, .qty > body.limit). This file keeps that from taking quadratic
// time: what does not depend on the element is evaluated once, and each further
// pass over such a value is charged as steps.

// usage is what a part of an expression holds.
type usage struct {
	compiler      *compiler
	message, loop bool
	// variableDepth is the greatest loopDepth of the variables that it reads from outside itself.
	variableDepth int
	// pointers holds each # and #index that belongs to a loop around that part.
	pointers map[*ast.PointerNode]bool
}

// Visit sees a node after its children.
func (u *usage) Visit(n *ast.Node) {
	switch n := (*n).(type) {
	case *ast.IdentifierNode:
		u.message = true
		if v, _ := u.compiler.lookUp(n.Value); v != nil {
			u.variableDepth = max(u.variableDepth, v.loopDepth)
		}
	case *ast.PointerNode:
		u.pointers[n] = true
	case *ast.PredicateNode:
		u.loop = true
		ast.Find(n.Node, func(inner ast.Node) bool {
			if pointer, ok := inner.(*ast.PointerNode); ok {
				delete(u.pointers, pointer)
			}
			return false
		})
	}
}

func (c *compiler) usageOf(n ast.Node) usage {
	u := usage{compiler: c, pointers: map[*ast.PointerNode]bool{}}
	ast.Walk(&n, &u)
	return u
}

// isCacheable reports whether n is in a predicate, and has one value for all elements.
// A loop is not cached, so a nested loop over a long list runs out of steps.
func (c *compiler) isCacheable(n ast.Node) bool {
	if !c.inLoop {
		return false
	}
	u := c.usageOf(n)
	return len(u.pointers) == 0 && !u.loop && u.variableDepth == 0
}

func (c *compiler) compileCached(n ast.Node) *node {
	slot := c.cached
	c.cached++
	c.inLoop = false
	inner := c.compile(n)
	c.inLoop = true
	return &node{location: inner.location, run: func(e *evaluation) value { return e.evalOnce(inner, slot) }}
}

// isReused reports whether n is in a predicate, and is a part of the message that
// does not come from the element. It may be chosen by the element, as in body.prices[.sku].
func (c *compiler) isReused(n ast.Node) bool {
	if !c.inLoop {
		return false
	}
	switch n := n.(type) {
	case *ast.ChainNode:
		return c.isReused(n.Node)
	case *ast.MemberNode:
		return c.isReused(n.Node)
	default:
		u := c.usageOf(n)
		return len(u.pointers) == 0 && u.message && u.variableDepth < c.loopDepth
	}
}

// variableOf returns the variable that n is, or is a member of. It may be nil.
func (c *compiler) variableOf(n ast.Node) *variable {
	switch n := n.(type) {
	case *ast.ChainNode:
		return c.variableOf(n.Node)
	case *ast.MemberNode:
		return c.variableOf(n.Node)
	case *ast.IdentifierNode:
		v, _ := c.lookUp(n.Value)
		return v
	default:
		return nil
	}
}

// spendOnVariable charges for reading a variable once more, since each `let` can double
// what the one before it built. A list or an object in the body has not grown.
func (e *evaluation) spendOnVariable(v value) {
	switch v.(type) {
	case *jsonList, *jsonObject:
	default:
		e.spendOnReuse(v)
	}
}

// operand compiles a node whose value may be read from end to end.
func (c *compiler) operand(n ast.Node) *node {
	return c.charged(n, (*evaluation).spendOnReuse)
}

// loopOperand compiles the list of a loop, whose predicate costs at least as much as reading the list.
func (c *compiler) loopOperand(n ast.Node) *node {
	return c.charged(n, func(e *evaluation, v value) { e.spend(2 * weightOf(v)) })
}

// searchedOperand compiles the right side of `in`. An object is searched through its index.
func (c *compiler) searchedOperand(n ast.Node) *node {
	return c.charged(n, func(e *evaluation, v value) {
		if _, isObject := v.(object); !isObject {
			e.spendOnReuse(v)
		}
	})
}

func (c *compiler) charged(n ast.Node, charge func(*evaluation, value)) *node {
	inner := c.compile(n)
	switch v := c.variableOf(n); {
	case c.isReused(n):
	case v == nil:
		return inner
	case !v.isRead:
		v.isRead = true
		return inner
	default:
		charge = (*evaluation).spendOnVariable
	}
	return &node{location: inner.location, run: func(e *evaluation) value {
		v := e.evalVerbatim(inner)
		charge(e, v)
		return v
	}}
}
