package pipeline

import (
	"crypto/sha256"
	"strings"

	"wasmrouter/engine/broker"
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
	if value.IsIncomplete() {
		return message.Identity{}, nil // Messages that lack a field are no repeats of each other.
	}
	var data []byte
	// JSON has several spellings for one text. But whatever is not Unicode reads as U+FFFD, so only the spelling tells such texts apart.
	if text, ok := value.AsText(); ok && !strings.Contains(text, "\uFFFD") {
		data = append([]byte("text "), text...)
	} else {
		data, err = value.AppendJSON([]byte("json "))
	}
	if err != nil {
		return message.Identity{}, expressionFailure("dedupe_by", err)
	}
	sum := sha256.Sum256(data)
	return message.Identity(sum[:]), nil
}

// mergeRepeatsOfLast makes the duplicate key of the output's last message from a value of dedupe_by.
// Parts of one message that share a value are numbered, so that they are not merged with each other.
func (out *Output) mergeRepeatsOfLast(value message.Identity) {
	last := &out.Messages[len(out.Messages)-1]
	last.Job.Identity, last.MergesRepeats, last.dedupeValue = derive(value, out.dedupeValues[value]), true, value
	if last.Part.Key == 0 {
		return
	}
	if out.dedupeValues == nil {
		out.dedupeValues = map[message.Identity]uint64{}
	}
	out.dedupeValues[value]++
}

// Unconfirmed returns the output's messages without the parts that earlier attempts got confirmed.
//
// A part that shares its value of dedupe_by with a confirmed one gets a key of its own. The earlier attempt may have
// numbered the parts differently, if one had a bad address or went to another output, and so may have used this part's number.
func (out *Output) Unconfirmed(confirmed broker.PartKeys) []Outgoing {
	if len(confirmed) == 0 {
		return out.Messages
	}
	var left []Outgoing
	storedValues := map[message.Identity]bool{}
	for _, o := range out.Messages {
		switch {
		case !confirmed.Has(o.Part.Key):
			left = append(left, o)
		case o.MergesRepeats:
			storedValues[o.dedupeValue] = true
		}
	}
	for i := range left {
		if o := &left[i]; storedValues[o.dedupeValue] {
			o.Job.Identity = derive(o.dedupeValue, uint64(o.Part.Key))
		}
	}
	return left
}
