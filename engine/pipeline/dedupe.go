package pipeline

import (
	"crypto/sha256"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// dedupeValue returns a hash of the value of dedupe_by. It returns zero if the output has no dedupe_by or the message no value.
func dedupeValue(dedupeBy *expr.Expression, in *expr.Input) (message.Identity, error) {
	if dedupeBy == nil {
		return message.Identity{}, nil
	}
	value, err := dedupeBy.Eval(in)
	if err != nil {
		return message.Identity{}, expressionFailure("dedupe_by", err)
	}
	if isMissing(value) {
		return message.Identity{}, nil
	}
	var data []byte
	if text, ok := value.AsText(); ok {
		data = append([]byte("text "), text...) // JSON has several spellings for one text
	} else {
		data, err = value.AppendJSON([]byte("json "))
	}
	if err != nil {
		return message.Identity{}, expressionFailure("dedupe_by", err)
	}
	sum := sha256.Sum256(data)
	return message.Identity(sum[:]), nil
}

// isMissing reports whether a value, or any element of it, is nil or the empty text. Messages that lack a field are no repeats of each other.
func isMissing(value expr.Result) bool {
	if text, ok := value.AsText(); ok || value.IsNil() {
		return text == ""
	}
	elements, err := value.Elements()
	if err != nil {
		return false
	}
	empty := true
	for element := range elements {
		if text, ok := element.AsText(); element.IsNil() || ok && text == "" {
			return true
		}
		empty = false
	}
	return empty
}

// mergeRepeatsOfLast makes the duplicate key of the output's last message from a value of dedupe_by.
// Parts of one message that share a value are numbered, so that they are not merged with each other.
func (out *Output) mergeRepeatsOfLast(value message.Identity) {
	last := &out.Messages[len(out.Messages)-1]
	last.Job.Identity, last.MergesRepeats = derive(value, out.dedupeValues[value]), true
	if last.Part.Key == 0 {
		return
	}
	if out.dedupeValues == nil {
		out.dedupeValues = map[message.Identity]uint64{}
	}
	out.dedupeValues[value]++
}
