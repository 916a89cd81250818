package sandbox

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"wasmrouter/engine"
)

// The examples in docs/guests.md. They pin the ABI against a change that the
// host and the SDK make together.
const (
	exampleMessage = "\x02\x00\x00\x00{}" + "\x03\x00\x00\x00a.b" + "\x01\x00\x00\x007" + "\x01\x00\x00\x00S" +
		"\x0a\x00\x00\x00" + "\x01\x00\x00\x00k" + "\x01\x00\x00\x00v"
	exampleVerdict = "\x01\x00\x00\x00" + "\x07\x00\x00\x00" + "\x03\x00\x00\x00big" +
		"\x0a\x00\x00\x00" + "\x01\x00\x00\x00k" + "\x01\x00\x00\x00v"
)

var exampleHeaders = []engine.Header{{Name: "k", Value: engine.Text("v")}}

func TestMessageLayout(t *testing.T) {
	m := &engine.Envelope{Body: []byte("{}"), Subject: "a.b", ID: "7", Origin: "S", Headers: exampleHeaders}
	got := make([]byte, frame{}.message(m).size)
	if n := testing.AllocsPerRun(10, func() { frame{to: got}.message(m) }); n != 0 {
		t.Errorf("encoding allocates %v times", n)
	}
	if want := exampleMessage + strings.Repeat("\x00", 48); string(got) != want {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestVerdictLayout(t *testing.T) {
	want := engine.Verdict{Outputs: []string{"big"}, Headers: exampleHeaders}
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
		if _, err := decodeRuling(answer); err == nil {
			t.Errorf("accepted the ruling %q", answer)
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
