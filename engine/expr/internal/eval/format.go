package eval

import (
	"fmt"
	"strconv"
	"strings"
)

// toText is the function string. It writes a value as Go's %v writes its decoded form.
func toText(e *evaluation, arguments []value) (value, bool) {
	if text, ok := arguments[0].(string); ok {
		return text, true
	}
	// The text is measured first, so that one that is too long is never built.
	// Growing it step by step would also leave several times its size as garbage.
	before := *e
	measured := formatter{evaluation: e}
	measured.format(arguments[0], 0)
	e.stepsLeft, e.elementsLeft, e.text = before.stepsLeft, before.elementsLeft, before.text
	if !e.reserveText(measured.size) {
		return nil, true
	}
	written := formatter{evaluation: e, out: new(strings.Builder)}
	written.out.Grow(measured.size)
	written.format(arguments[0], 0)
	e.text = before.text + measured.size
	return written.out.String(), true
}

type formatter struct {
	*evaluation
	// out is nil while the text is only measured.
	out  *strings.Builder
	size int
}

func (w *formatter) write(text string) {
	w.size += len(text)
	if w.size > w.maxText {
		w.fail(tooMuchMemory)
	} else if w.out != nil {
		w.out.WriteString(text)
	}
}

func (w *formatter) format(v value, depth int) {
	if !w.spendOnDepth(v, depth) {
		return
	}
	switch v := v.(type) {
	case string:
		w.write(v)
	case int:
		w.write(strconv.Itoa(v))
	case list:
		w.write("[")
		for i, item := range w.each(v) {
			if i > 0 {
				w.write(" ")
			}
			w.format(item, depth+1)
		}
		w.write("]")
	case object:
		w.write("map[")
		separator := ""
		for name, member := range v.members(w.evaluation) {
			w.write(separator)
			w.write(name)
			w.write(":")
			w.format(member, depth+1)
			separator = " "
		}
		w.write("]")
	default:
		w.write(fmt.Sprint(v))
	}
}
