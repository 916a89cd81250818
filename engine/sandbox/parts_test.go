package sandbox

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/test/guests/tiny"
)

// exampleParts is what the example in docs/reference/abi.md means.
var exampleParts = []pipeline.Transformed{
	{Body: []byte("{}"), Change: message.Change{SetHeaders: exampleHeaders}},
	{KeepBody: true, Change: message.Change{RemoveHeaders: []string{"x"}, SetProperties: []message.PropertyText{{Property: message.Type, Text: "T"}}}},
}

// documentedParts returns the bytes of that example.
func documentedParts(tb testing.TB) []byte {
	tb.Helper()
	page, err := os.ReadFile("../../docs/reference/abi.md")
	if err != nil {
		tb.Fatal(err)
	}
	block := regexp.MustCompile("(?s)### Result\n.*?```\n(.*?)```").FindSubmatch(page)
	if block == nil {
		tb.Fatal("the page has no example under Result")
	}
	answer, err := hex.DecodeString(strings.Join(strings.Fields(string(block[1])), ""))
	if err != nil {
		tb.Fatal(err)
	}
	return answer
}

func encodeParts(parts ...pipeline.Transformed) []byte {
	return encode(func(f frame) frame {
		f = f.u32(tagSend)
		list := f.u32(0)
		for _, p := range parts {
			list = encodePart(list.u32(0), p).fillLength(list)
		}
		return list.fillLength(f)
	})
}

func encodePart(f frame, p pipeline.Transformed) frame {
	if p.KeepBody {
		f = f.u32(tagKeepBody)
	} else {
		f = f.u32(tagNewBody).text(string(p.Body))
	}
	f = f.headers(p.SetHeaders)
	list := f.u32(0)
	for _, name := range p.RemoveHeaders {
		list = list.text(name)
	}
	f = list.fillLength(f)
	list = f.u32(0)
	for _, property := range p.SetProperties {
		list = list.text(property.Property.String()).text(property.Text)
	}
	return list.fillLength(f)
}

func TestResultLayout(t *testing.T) {
	answer := append(documentedParts(t), "a later field"...)
	got, err := decodeParts(answer)
	clear(answer) // as the guest's next call may
	if err != nil || !reflect.DeepEqual(got, exampleParts) {
		t.Errorf("got %+v, %v", got, err)
	}
	longerPart := encode(func(f frame) frame { return f.u32(tagSend).u32(21).u32(17).u32(tagKeepBody).raw(make([]byte, 13)) })
	if got, err := decodeParts(longerPart); err != nil || len(got) != 1 {
		t.Errorf("with a later field in a message: got %+v, %v", got, err)
	}
}

func TestInvalidResults(t *testing.T) {
	example := documentedParts(t)
	for n := range len(example) {
		if _, err := decodeParts(example[:n]); err == nil {
			t.Errorf("accepted the first %d bytes", n)
		}
	}
	same := pipeline.Transformed{KeepBody: true}
	removing := func(n int) pipeline.Transformed {
		return pipeline.Transformed{KeepBody: true, Change: message.Change{RemoveHeaders: make([]string, n)}}
	}
	most := slices.Repeat([]pipeline.Transformed{removing(maxItems)}, maxChanges/maxItems)
	for name, c := range map[string]struct {
		answer []byte
		want   error
	}{
		"an empty list":       {encodeParts(), errNoParts},
		"the most messages":   {encodeParts(slices.Repeat([]pipeline.Transformed{same}, pipeline.MaxParts)...), nil},
		"one message more":    {encodeParts(slices.Repeat([]pipeline.Transformed{same}, pipeline.MaxParts+1)...), errTooManyParts},
		"a long list":         {encodeParts(removing(maxItems + 1)), errTooMany},
		"the most changes":    {encodeParts(most...), nil},
		"one change more":     {encodeParts(append(most, removing(1))...), errTooManyChanges},
		"a misspelt property": {bytes.Replace(example, []byte("type"), []byte("typo"), 1), errUnknownProperty},
	} {
		if _, err := decodeParts(c.answer); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func transformer(t *testing.T, data, code []byte) *Guest {
	t.Helper()
	m := module(marker, buffer, function{"router_transform", tiny.Handler, code})
	m.Data = data
	spec := save(t, m.Bytes(), 64<<20)
	spec.Classify, spec.Transform = false, true
	return mustLoad(t, spec, quiet)
}

func TestOnlyADropMeansNoMessages(t *testing.T) {
	if parts, err := transformer(t, []byte{tagDrop, 0, 0, 0}, answerDrop).Transform(t.Context(), oneByteMessage); parts != nil || err != nil {
		t.Errorf("got %+v, %v", parts, err)
	}
	for want, code := range map[string][]byte{
		"the answer is empty":            tiny.Answer(0, 0),
		"the answer's tag is 0":          tiny.Answer(4096, 64),
		"list of messages is empty":      tiny.Answer(0, 64),
		"message 1: the body's tag is 0": slices.Concat(tiny.Store(4, 24), tiny.Store(8, 20), tiny.Answer(0, 64)),
		"over the limit of 32 MiB":       append(tiny.Grow(600), tiny.Answer(0, maxTransformAnswer+1)...),
		"outside the guest's memory":     tiny.Answer(0, 2<<20),
		"router_transform: trapped":      trap,
	} {
		_, err := transformer(t, []byte{tagSend}, code).Transform(t.Context(), oneByteMessage)
		wantFailure(t, err, want)
	}
}

func TestRefusalIsNotLogged(t *testing.T) {
	answer := encode(func(f frame) frame { return f.u32(tagRefuse).text("secret") })
	_, err := transformer(t, answer, tiny.Answer(0, uint32(len(answer)))).Transform(t.Context(), oneByteMessage)
	failure, ok := errors.AsType[*message.Failure](err)
	if !ok || failure.Reason != message.Refused || failure.Detail != "secret" || strings.Contains(failure.Summary, "secret") {
		t.Errorf("got %#v", err)
	}
}

func TestTransformNeedsItsHandler(t *testing.T) {
	spec := assemble(t, marker, buffer, classifier(answerDrop))
	g := mustLoad(t, spec, quiet)
	spec.Transform = true
	_, err := Load(t.Context(), spec, quiet)
	wantError(t, err, "`transform` needs router_transform")
	if g.Serves(spec) {
		t.Error("a reload would reuse the classifier as a transform")
	}
}

func TestStuckRouteLeavesAnotherItsInstances(t *testing.T) {
	const processors = 16
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(processors))
	g := transformer(t, nil, trap)
	ctx, cancel := context.WithTimeout(t.Context(), g.spec.Timeout)
	defer cancel()
	for range 2*processors + maxPolicyCalls {
		in, err := g.pool.get(ctx)
		if err != nil {
			t.Fatal(err)
		}
		defer g.pool.put(in)
	}
}

// The calls share one processor, so each lasts far longer than its timeout, and uses little of it.
func TestBusyMachineIsNotATimeout(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const callers, checks = 60, 5
	var calls sync.WaitGroup
	for range callers {
		calls.Go(func() {
			var timer callTimer
			timer.begin(t.Context(), 100*yieldInterval)
			defer timer.end()
			defer func() {
				if r := recover(); r != nil {
					t.Errorf("stopped: %v", r)
				}
			}()
			for range checks {
				timer.check()
				for yielded := timer.yielded; timer.yielded.Equal(yielded); {
					timer.check()
				}
			}
		})
	}
	calls.Wait()
}

// What is accepted must survive being encoded again, and be no message only after a drop.
func FuzzParts(f *testing.F) {
	for _, seed := range [][]byte{nil, documentedParts(f), encodeParts(), {tagDrop, 0, 0, 0}, []byte("\x03\x00\x00\x00\x01\x00\x00\x00xy")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, answer []byte) {
		parts, err := decodeParts(answer)
		if err != nil {
			return
		}
		if len(parts) == 0 {
			wantPrefix(t, string(answer), func(f frame) frame { return f.u32(tagDrop) })
			return
		}
		encoded := encodeParts(parts...)
		if again, err := decodeParts(encoded); err != nil || !reflect.DeepEqual(again, parts) || len(encoded) > len(answer) {
			t.Errorf("%q was read as %+v, and then as %+v, %v", answer, parts, again, err)
		}
	})
}

// BenchmarkDecodeParts reports the host's allocations for the answers that cost it most.
func BenchmarkDecodeParts(b *testing.B) {
	headers := message.Change{SetHeaders: slices.Repeat(exampleHeaders, maxItems)}
	for name, answer := range map[string][]byte{
		"one body":     encodeParts(pipeline.Transformed{Body: make([]byte, maxTransformAnswer-64)}),
		"tiny bodies":  encodeParts(slices.Repeat([]pipeline.Transformed{{Body: []byte("1")}}, pipeline.MaxParts)...),
		"tiny headers": encodeParts(slices.Repeat([]pipeline.Transformed{{Change: headers}}, maxChanges/maxItems)...),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := decodeParts(answer); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(len(answer)), "B/answer")
		})
	}
}
