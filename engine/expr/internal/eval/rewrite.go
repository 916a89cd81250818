package eval

import (
	"errors"
	"fmt"
	"math/big"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/parser/lexer"
)

// rewritten is a source in the form that expr's parser takes. The parser refuses a whole number of
// more than 64 bits, so that becomes 1. It takes the braces in map(list, {a: #}) for those of a
// block, so an object gets parentheses around it.
type rewritten struct {
	source string
	text   []rune
	// places has the offset in source of each character of text, and of its end.
	places []int
	// numbers are the large whole numbers, by their offset in source.
	numbers map[int]*big.Int
}

func rewrite(source string) *rewritten {
	tokens, _ := lexer.Lex(file.NewSource(source)) // The parser reports the same error.
	r := &rewritten{source: source, numbers: map[int]*big.Int{}}
	original, copied := []rune(source), 0
	// replace writes text in place of the characters from one offset up to another.
	replace := func(from, to int, text string) {
		for ; copied < from; copied++ {
			r.text, r.places = append(r.text, original[copied]), append(r.places, copied)
		}
		for _, c := range text {
			r.text, r.places = append(r.text, c), append(r.places, from)
		}
		copied = to
	}
	var openObjects []bool
	for i, token := range tokens {
		switch {
		case token.Kind == lexer.Number:
			if n, ok := new(big.Int).SetString(strings.ReplaceAll(token.Value, "_", ""), 10); ok && !n.IsInt64() {
				r.numbers[token.From] = n
				replace(token.From, token.To, "1 ")
			}
		case token.Is(lexer.Bracket, "{"):
			isObject := startsObject(tokens[i+1:])
			openObjects = append(openObjects, isObject)
			if isObject {
				replace(token.From, token.To, "({")
			}
		case token.Is(lexer.Bracket, "}") && len(openObjects) > 0:
			if openObjects[len(openObjects)-1] {
				replace(token.From, token.To, "})")
			}
			openObjects = openObjects[:len(openObjects)-1]
		}
	}
	replace(len(original), len(original), "")
	r.places = append(r.places, len(original))
	return r
}

// startsObject takes the tokens after a brace. An object is empty, or begins with a key and a colon.
func startsObject(tokens []lexer.Token) bool {
	if len(tokens) > 0 && tokens[0].Is(lexer.Bracket, "}") {
		return true
	}
	depth := 0
	for i, token := range tokens {
		if token.Is(lexer.Bracket, "(") {
			depth++
		} else if token.Is(lexer.Bracket, ")") {
			depth--
		}
		if depth <= 0 {
			return i+1 < len(tokens) && tokens[i+1].Is(lexer.Operator, ":")
		}
	}
	return false
}

func (r *rewritten) String() string { return string(r.text) }

func (r *rewritten) locate(l file.Location) file.Location {
	end := len(r.places) - 1
	return file.Location{From: r.places[min(l.From, end)], To: r.places[min(l.To, end)]}
}

// restore makes a tree that of the source, with its places and its numbers.
func (r *rewritten) restore(tree ast.Node) (ast.Node, error) {
	restorer := &restorer{rewritten: r, located: map[ast.Node]bool{}}
	ast.Walk(&tree, restorer)
	return tree, restorer.err
}

type restorer struct {
	*rewritten
	// located is needed because a < b < c has one node for b in two places.
	located map[ast.Node]bool
	err     error
}

// Visit restores one node.
func (r *restorer) Visit(n *ast.Node) {
	if !r.located[*n] {
		r.located[*n] = true
		(*n).SetLocation(r.locate((*n).Location()))
	}
	number := r.numbers[(*n).Location().From]
	if _, isInteger := (*n).(*ast.IntegerNode); isInteger && number != nil {
		ast.Patch(n, &ast.ConstantNode{Value: number})
		if len(number.String()) > maxExactDigits {
			r.err = fmt.Errorf("a whole number can have at most %d digits", maxExactDigits)
		}
	}
}

// restoreError makes an error of expr point into the source.
func (r *rewritten) restoreError(err error) error {
	located, ok := errors.AsType[*file.Error](err)
	if !ok {
		return err
	}
	return (&file.Error{Location: r.locate(located.Location), Message: located.Message}).Bind(file.NewSource(r.source))
}

// parse checks only the syntax.
func parse(source string) (ast.Node, error) {
	r := rewrite(source)
	tree, err := parser.Parse(r.String())
	if err != nil {
		return nil, r.restoreError(err)
	}
	return r.restore(tree.Node)
}
