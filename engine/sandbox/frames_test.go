package sandbox

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// The examples in docs/reference/abi.md. They pin the ABI against a change that the
// host and the SDK make together.
const (
	exampleMessage = "\x02\x00\x00\x00{}" + "\x03\x00\x00\x00a.b" + "\x01\x00\x00\x007" + "\x01\x00\x00\x00S" +
		"\x0a\x00\x00\x00" + "\x01\x00\x00\x00k" + "\x01\x00\x00\x00v"
	exampleVerdict = "\x01\x00\x00\x00" + "\x07\x00\x00\x00" + "\x03\x00\x00\x00big" +
		"\x0a\x00\x00\x00" + "\x01\x00\x00\x00k" + "\x01\x00\x00\x00v"
)

var exampleHeaders = []message.Header{{Name: "k", Value: message.Text("v")}}

func TestMessageLayout(t *testing.T) {
	m := &message.Message{Body: []byte("{}"), Subject: "a.b", ID: "7", Origin: "S", Headers: exampleHeaders}
	got := make([]byte, frame{}.message(m).size)
	if n := testing.AllocsPerRun(10, func() { frame{to: got}.message(m) }); n != 0 {
		t.Errorf("encoding allocates %v times", n)
	}
	if want := exampleMessage + strings.Repeat("\x00", 48); string(got) != want {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestVerdictLayout(t *testing.T) {
	want := pipeline.Verdict{Outputs: []string{"big"}, Headers: exampleHeaders}
	for _, answer := range []string{exampleVerdict, exampleVerdict + "a later field"} {
		if got, err := decodeVerdict(answer); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", answer, got, err)
		}
	}
}

func TestInvalidAnswers(t *testing.T) {
	for n := range len(exampleVerdict) {
		if _, err := decodeVerdict(exampleVerdict[:n]); err == nil {
			t.Errorf("accepted the first %d bytes", n)
		}
	}
	for _, answer := range []string{"", "\x01", "\x02\x00\x00\x00", "\x03\x00\x00\x00\xff\xff\xff\xff", "\x05\x00\x00\x00"} {
		if _, err := decodeDecision(answer); err == nil {
			t.Errorf("accepted the decision %q", answer)
		}
	}
	for n, want := range map[int]error{maxItems: nil, maxItems + 1: errTooMany} {
		answer := make([]byte, 12+4*n)
		frame{to: answer}.u32(tagSend).u32(uint32(4 * n))
		if _, err := decodeVerdict(string(answer)); !errors.Is(err, want) {
			t.Errorf("%d outputs: got %v, want %v", n, err, want)
		}
	}
}

// An answer that is accepted must be, up to its ignored tail, the encoding of what was decoded.
func FuzzVerdict(f *testing.F) {
	for _, seed := range []string{"", exampleVerdict, exampleVerdict[:20], "\x02\x00\x00\x00", "\x03\x00\x00\x00\x01\x00\x00\x00xy"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, answer string) {
		v, err := decodeVerdict(answer)
		if err != nil {
			return
		}
		wantPrefix(t, answer, func(f frame) frame {
			switch v.Choice {
			case pipeline.Drop:
				return f.u32(tagDrop)
			case pipeline.Refuse:
				return f.u32(tagRefuse).text(v.Reason)
			default:
				f = f.u32(tagSend)
				list := f.u32(0)
				for _, name := range v.Outputs {
					list = list.text(name)
				}
				return list.fillLength(f).headers(v.Headers)
			}
		})
	})
}

func FuzzDecision(f *testing.F) {
	for _, seed := range []string{"", "\x01\x00\x00\x00", "\x02\x00\x00\x00\xff\xff\xff\xff", "\x03\x00\x00\x00\x01\x00\x00\x00x", "\x04\x00\x00\x00x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, answer string) {
		r, err := decodeDecision(answer)
		if err != nil {
			return
		}
		wantPrefix(t, answer, func(f frame) frame {
			switch r.Action {
			case pipeline.Retry:
				return f.u32(tagRetry).u32(uint32(r.Delay.Milliseconds()))
			case pipeline.Divert:
				return f.u32(tagDivert).text(r.Output)
			case pipeline.Discard:
				return f.u32(tagDiscard)
			default:
				return f.u32(tagPark)
			}
		})
	})
}

func encode(input encoder) []byte { return input(frame{to: make([]byte, input(frame{}).size)}).to }

func wantPrefix(t *testing.T, answer string, input encoder) {
	t.Helper()
	if again := encode(input); !strings.HasPrefix(answer, string(again)) {
		t.Errorf("%q was read as %q", answer, again)
	}
}
