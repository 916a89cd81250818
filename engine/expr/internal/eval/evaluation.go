package eval

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/expr-lang/expr/file"
)

// The limits of one evaluation. Work that reads each part of the message once
// for each operator is linear in its size, and counts only towards the elements.
const (
	// maxSteps bounds the work that reads a part of the message again and again:
	// for each element of a loop, or for each level of a deeply nested value.
	// It does not grow with the message, so such work fails quickly.
	maxSteps = 10_000_000
	// A step is one element or member, or bytesPerStep bytes.
	bytesPerStep = 16
	// freeSteps is the weight of a value that a loop may read for each element at no charge.
	freeSteps = 8
	// freeDepth is how many levels of a value may be walked at no charge.
	freeDepth = 8

	// All loops together pass at most baseElements, and elementsPerByte more for each byte of the body.
	baseElements    = 10_000_000
	elementsPerByte = 8

	// The text that is built and still in use takes at most baseText bytes, and textPercent of the body's size more.
	baseText    = 4 << 20
	textPercent = 125
	// hugeText is the size of a text that is built only after a garbage collection.
	hugeText = 8 << 20

	// A result that is written as JSON has at most baseResult bytes more than the body.
	baseResult = 64 << 20
)

// node is a compiled part of an expression.
type node struct {
	run      func(e *evaluation) value
	location file.Location
}

// evaluation is one run of an expression. Its first error is final: from then
// on every node is nil and every list has ended, so callers need not check each result.
type evaluation struct {
	input *Input
	// item and index are # and #index in the innermost loop.
	item  value
	index int
	scope *scope
	cache []cachedValue

	// bodySize is the size of body that the limits allow for.
	bodySize                int
	stepsLeft, elementsLeft int
	// text is the bytes of built text that may still be in use.
	text, maxText int

	err      *evalError
	failedAt *node
}

// evalError says why an expression has no value. Only the excerpt may quote the message, so the log omits it.
type evalError struct {
	problem, excerpt string
	// inBody means that the body cannot be read at all, so no place in the expression is to blame.
	inBody bool
}

func (e *evalError) Error() string {
	if e.excerpt == "" {
		return e.problem
	}
	return e.problem + ": " + e.excerpt
}

type cachedValue struct {
	value value
	known bool
}

func newEvaluation(in *Input, cached int) *evaluation {
	e := &evaluation{input: in, cache: make([]cachedValue, cached), maxText: baseText}
	e.renew()
	e.allowFor(len(in.message.Body))
	return e
}

// renew gives the evaluation all its steps and elements.
func (e *evaluation) renew() {
	e.stepsLeft, e.elementsLeft = maxSteps, baseElements+elementsPerByte*e.bodySize
}

// allowFor raises the limits to those for a body of that size, which is known only once it is decompressed.
func (e *evaluation) allowFor(bodySize int) {
	if more := bodySize - e.bodySize; more > 0 {
		e.bodySize = bodySize
		e.elementsLeft += elementsPerByte * more
		e.maxText += more / 100 * textPercent
	}
}

// maxResult is the most bytes that a result may have as JSON.
func (e *evaluation) maxResult() int { return baseResult + e.bodySize }

// eval returns a value to compute with.
func (e *evaluation) eval(n *node) value { return plain(e.evalVerbatim(n)) }

// evalVerbatim returns a value to pass on, which keeps its spelling if it is from the body.
func (e *evaluation) evalVerbatim(n *node) value {
	if e.err != nil {
		return nil
	}
	v := n.run(e)
	if e.err != nil {
		if e.failedAt == nil {
			e.failedAt = n
		}
		return nil
	}
	return v
}

// evalFor evaluates a loop's predicate on one element.
func (e *evaluation) evalFor(predicate *node, item value, index int) value {
	outerItem, outerIndex := e.item, e.index
	e.item, e.index = item, index
	v := e.evalVerbatim(predicate)
	e.item, e.index = outerItem, outerIndex
	return v
}

// evalOnce evaluates a node the first time, and then returns the same value.
func (e *evaluation) evalOnce(n *node, slot int) value {
	cached := &e.cache[slot]
	if !cached.known {
		before := e.text
		cached.value, cached.known = e.evalVerbatim(n), true
		// Its text stays in use until the evaluation ends.
		e.maxText -= e.text - before
		e.text = before
	}
	return cached.value
}

// fail ends the evaluation, and returns nil. The arguments must hold nothing from the message.
func (e *evaluation) fail(format string, arguments ...any) value {
	return e.failQuoting(fmt.Sprintf(format, arguments...), "")
}

// failQuoting is fail with an excerpt, which may quote the message.
func (e *evaluation) failQuoting(problem, excerpt string) value {
	if e.err == nil {
		e.err = &evalError{problem: problem, excerpt: excerpt}
	}
	return nil
}

// failOnBody is fail with an error of Input.Text or Input.Document.
func (e *evaluation) failOnBody(err error) value {
	failure := &evalError{problem: err.Error(), inBody: true}
	if syntax, ok := errors.AsType[*notJSONError](err); ok {
		failure.problem, failure.excerpt = notJSON, syntax.cause.Error()
	}
	if e.err == nil {
		e.err = failure
	}
	return nil
}

// failOnText is fail with the start of a text from the message.
func (e *evaluation) failOnText(problem, text string) value {
	return e.failQuoting(problem, fmt.Sprintf("%.80q", text))
}

const (
	tooManySteps  = "the expression takes too many steps on this message"
	tooMuchMemory = "the expression takes too much memory on this message"
)

// spend charges for repeated work, and reports whether the evaluation goes on.
func (e *evaluation) spend(steps int) bool {
	e.stepsLeft -= steps
	if e.stepsLeft < 0 {
		e.fail(tooManySteps)
	}
	return e.err == nil
}

// spendOnReuse charges for one more pass over a value that a loop reads for each element.
func (e *evaluation) spendOnReuse(v value) { e.spend(max(0, weightOf(v)-freeSteps)) }

// spendOnGrowth charges for a text that is longer than what it was made from, which a loop could build for each element.
func (e *evaluation) spendOnGrowth(result value, arguments []value) {
	if _, isText := result.(string); !isText {
		return
	}
	growth := weightOf(result) - freeSteps
	for i := 0; i < len(arguments) && growth > 0; i++ {
		growth -= weightOf(arguments[i])
	}
	e.spend(max(0, growth))
}

// spendOnDepth charges for entering a nested value. The bytes of a list or an
// object are scanned again at each level, those of an object more than once.
func (e *evaluation) spendOnDepth(v value, depth int) bool {
	if depth > freeDepth {
		switch v := v.(type) {
		case *jsonList:
			return e.spend(len(v.raw) / bytesPerStep)
		case *jsonObject:
			return e.spend(2 * len(v.raw) / bytesPerStep)
		}
	}
	return e.err == nil
}

// countElement charges for passing one element or member, and reports whether the evaluation goes on.
func (e *evaluation) countElement() bool {
	e.elementsLeft--
	if e.elementsLeft < 0 {
		e.fail(tooManySteps)
	}
	return e.err == nil
}

// checkRoom fails if there is no room for that much more text, and reports whether the evaluation goes on.
func (e *evaluation) checkRoom(size int) bool {
	if e.text+size > e.maxText {
		e.fail(tooMuchMemory)
	}
	return e.err == nil
}

// reserveText charges for text that is built, and reports whether the evaluation goes on.
func (e *evaluation) reserveText(size int) bool {
	fits := e.checkRoom(size)
	e.text += size
	if fits && size >= hugeText {
		// The collector would let several such texts pile up, and takes less time than building one.
		runtime.GC()
	}
	return e.err == nil
}

// truthOf converts a value to a boolean. Nil counts as false.
func (e *evaluation) truthOf(v value) bool {
	truth, ok := v.(bool)
	if !ok && v != nil {
		e.fail("expected true or false, but found %s", kindOf(v))
	}
	return truth
}
