package expr

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"wasmrouter/engine/message"
)

// legalSubject has no empty token, white space or wildcard, and does not begin with $.
var legalSubject = regexp.MustCompile(`^([^.\s*>$]|[^.\s$][^.\s]+)(\.([^.\s*>]|[^.\s]{2,}))*$`)

// randomKey joins pieces that are illegal somewhere, or that look like what escape writes.
func randomKey(rng *rand.Rand) string {
	pieces := []string{
		".", ".", ".", "a", "home", " ", "\t", "\r\n", "\x00", "\u00a0", "\u2028", "%", "%25", "%2E", "2", "E", "+", "*", ">", "#",
		"$", "_INBOX", "_R_", "amq", "router", "\xff", "\xe6\x9d", "\ufffd", "東京", "ключ",
	}
	var key strings.Builder
	for range rng.IntN(7) {
		key.WriteString(pieces[rng.IntN(len(pieces))])
	}
	return key.String()
}

// fromRabbit returns a message as a source reads it from the queue "in".
func fromRabbit(key string) *Input {
	if key == "" {
		return NewInput(&message.Message{Subject: "in", EmptyKey: true}, nil)
	}
	return withValue(key)
}

// A round trip also shows that no two keys get the same subject.
func checkRoundTrip(t *testing.T, key string) {
	for there, back := range map[string]string{"{subject|escape}": "{subject|unescape}", "mqtt.{subject|escape}": "{subject.2..|unescape}"} {
		subject, err := mustTemplate(t, there, SubjectSyntax).Render(fromRabbit(key))
		if err != nil || !legalSubject.MatchString(subject) || strings.Count(subject, ".") != strings.Count(key+there, ".") {
			t.Fatalf("%s makes %q of %q: %v", there, subject, key, err)
		}
		if got, err := mustTemplate(t, back, KeySyntax).Render(withValue(subject)); got != key || err != nil {
			t.Fatalf("%q went as %q and came back as %q: %v", key, subject, got, err)
		}
	}
}

func TestEveryKeyGoesToNATSAndBack(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 4))
	for range 20_000 {
		checkRoundTrip(t, randomKey(rng))
	}
	checkRoundTrip(t, strings.Repeat("\xff", 255))
}

func FuzzEveryKeyGoesToNATSAndBack(f *testing.F) {
	for _, key := range []string{"home.Living Room.temp", ".home.temp", "$aws.x", "", "%.%25"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) { checkRoundTrip(t, key[:min(len(key), 255)]) })
}

func TestAnEscapedValueIsOneLegalToken(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 4))
	back := mustTemplate(t, "{subject.1|unescape}", KeySyntax)
	for _, syntax := range []Syntax{SubjectSyntax, KeySyntax, QueueSyntax, ExchangeSyntax, TextSyntax} {
		there := mustTemplate(t, "{header.h|escape}.end", syntax)
		for range 5000 {
			value := randomKey(rng)
			address, err := there.Render(withValue(value))
			if err != nil || strings.Count(address, ".") != 1 {
				t.Fatalf("%q gives %q in syntax %d: %v", value, address, syntax, err)
			}
			if got, err := back.Render(withValue(address)); got != value || err != nil {
				t.Fatalf("%q went as %q and came back as %q: %v", value, address, got, err)
			}
		}
	}
}
