package eval

import (
	"encoding/json"
	"fmt"
	"math/big"
	"strconv"
	"time"
	"unicode/utf8"

	"wasmrouter/engine/expr/internal/rawjson"
)

const (
	notFinite = "a number is infinite or not a number, as after a division by zero"
	notUTF8   = "a text that is not UTF-8 cannot be written as JSON: use toBase64 for bytes, and substring to cut between characters"
)

// toJSON takes a node, since a function gets its arguments without their spelling.
func (e *evaluation) toJSON(operand *node) value {
	text := e.text
	v := e.evalVerbatim(operand)
	if v == nil {
		return nil
	}
	w := jsonWriter{evaluation: e, limit: e.maxText - text}
	w.value(v)
	e.text = text
	if !e.reserveText(len(w.out)) {
		return nil
	}
	written := string(w.out)
	e.spendOnGrowth(written, []value{v})
	return written
}

func parseJSON(e *evaluation, text string) value {
	raw, err := rawjson.ParseText(text)
	if err != nil {
		return e.failQuoting("fromJSON cannot read this text", err.Error())
	}
	return e.fromJSON(raw)
}

// jsonWriter writes a value as JSON, and fails the evaluation rather than let out grow beyond limit.
type jsonWriter struct {
	*evaluation
	out   []byte
	limit int
}

func (w *jsonWriter) write(text string) {
	if len(w.out)+len(text) > w.limit {
		w.fail(tooMuchMemory)
		return
	}
	w.out = append(w.out, text...)
}

func (w *jsonWriter) value(v value) {
	switch v := v.(type) {
	case nil:
		w.write("null")
	case string:
		w.quote(v)
	case int:
		w.write(strconv.Itoa(v))
	case bool, int64, byte, *big.Int:
		w.write(fmt.Sprint(v))
	case float64:
		number, err := json.Marshal(v)
		if err != nil {
			w.fail(notFinite)
		}
		w.write(string(number))
	case time.Time, time.Duration:
		w.quote(temporalText(v))
	case *verbatim:
		w.write(string(v.raw))
	case *jsonList:
		w.write(string(v.raw))
	case *jsonObject:
		w.write(string(v.raw))
	case list:
		w.list(v)
	case *builtObject:
		w.object(v)
	default:
		w.fail("%s cannot be written as JSON", kindOf(v))
	}
}

func (w *jsonWriter) list(l list) {
	w.write("[")
	for i, item := range w.each(l) {
		if i > 0 {
			w.write(",")
		}
		w.value(item)
	}
	w.write("]")
}

func (w *jsonWriter) object(o *builtObject) {
	w.write("{")
	for i, name := range o.order() {
		if !w.countElement() {
			return
		}
		if i > 0 {
			w.write(",")
		}
		w.quote(name)
		w.write(":")
		w.value(o.values[name])
	}
	w.write("}")
}

// escapes has the only characters that JSON requires to be escaped. encoding/json
// escapes more, which would change the bytes of a text that came from the body.
var escapes = func() (table [256]string) {
	for c := range ' ' {
		table[c] = fmt.Sprintf(`\u%04x`, c)
	}
	table['"'], table['\\'], table['\n'], table['\r'], table['\t'] = `\"`, `\\`, `\n`, `\r`, `\t`
	return table
}()

func (w *jsonWriter) quote(text string) {
	if !utf8.ValidString(text) {
		w.fail(notUTF8)
		return
	}
	w.write(`"`)
	written := 0
	for i := 0; i < len(text) && w.err == nil; i++ {
		if escape := escapes[text[i]]; escape != "" {
			w.write(text[written:i])
			w.write(escape)
			written = i + 1
		}
	}
	w.write(text[written:])
	w.write(`"`)
}
