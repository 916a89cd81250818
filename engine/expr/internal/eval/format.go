package eval

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// toText is the function string. It writes a value as Go's %v writes its decoded form.
func toText(e *evaluation, arguments []value) (value, bool) {
	if text, ok := arguments[0].(string); ok {
		return text, true
	}
	return e.buildText(func(w *formatter) { w.format(arguments[0], 0) }), true
}

// buildText calls write twice. The text is measured first, so that one that is too long is never
// built. Growing it step by step would also leave several times its size as garbage.
func (e *evaluation) buildText(write func(*formatter)) value {
	before := *e
	measured := formatter{evaluation: e}
	write(&measured)
	e.stepsLeft, e.elementsLeft, e.text = before.stepsLeft, before.elementsLeft, before.text
	if !e.reserveText(measured.size) {
		return nil
	}
	written := formatter{evaluation: e, out: new(strings.Builder)}
	written.out.Grow(measured.size)
	write(&written)
	e.text = before.text + measured.size
	return written.out.String()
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
	switch v := plain(v).(type) {
	case string:
		w.write(v)
	case int:
		w.write(strconv.Itoa(v))
	case time.Time, time.Duration:
		w.write(temporalText(v))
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
		for name, member := range w.members(v) {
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
