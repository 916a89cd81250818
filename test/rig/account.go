package rig

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

// Message is a message as a producer or a consumer sees it.
type Message struct {
	ID string
	// Subject is the NATS subject or the routing key. When publishing, it
	// overrides the one given for the batch.
	Subject string
	Body    []byte
}

// Messages returns n messages with the ids prefix-0, prefix-1 and so on. Each
// body is a different JSON object, padded up to size bytes.
func Messages(prefix string, n, size int) []Message {
	all := make([]Message, n)
	for i := range all {
		id := fmt.Sprintf("%s-%d", prefix, i)
		head, tail := fmt.Sprintf(`{"id":%q,"pad":"`, id), `"}`
		all[i] = Message{ID: id, Body: []byte(head + strings.Repeat("x", max(0, size-len(head)-len(tail))) + tail)}
	}
	return all
}

// Tally lists, by id, how what arrived differs from what was sent.
type Tally struct {
	Missing    []string
	Duplicated []string // once for each extra copy
	Unexpected []string
	Altered    []string // the body changed
}

// Account compares what arrived with what was sent.
func Account(sent, arrived []Message) (tally Tally) {
	bodies := make(map[string][]byte, len(sent))
	for _, m := range sent {
		bodies[m.ID] = m.Body
	}
	seen := make(map[string]bool, len(sent))
	for _, m := range arrived {
		body, expected := bodies[m.ID]
		if !expected {
			tally.Unexpected = append(tally.Unexpected, m.ID)
			continue
		}
		if seen[m.ID] {
			tally.Duplicated = append(tally.Duplicated, m.ID)
		}
		if !bytes.Equal(body, m.Body) {
			tally.Altered = append(tally.Altered, m.ID)
		}
		seen[m.ID] = true
	}
	for _, m := range sent {
		if !seen[m.ID] {
			tally.Missing = append(tally.Missing, m.ID)
		}
	}
	return tally
}

// Within reports whether everything arrived intact, with at most so many extra copies.
func (t Tally) Within(duplicates int) bool {
	return len(t.Missing)+len(t.Unexpected)+len(t.Altered) == 0 && len(t.Duplicated) <= duplicates
}

func (t Tally) String() string {
	some := func(kind string, ids []string) string {
		return fmt.Sprintf("%d %s %q", len(ids), kind, ids[:min(len(ids), 10)])
	}
	return strings.Join([]string{
		some("missing", t.Missing), some("duplicated", t.Duplicated), some("unexpected", t.Unexpected), some("altered", t.Altered),
	}, ", ")
}

// ExactlyOnce fails the test unless each message arrived once and intact, and no other did.
func ExactlyOnce(tb testing.TB, sent, arrived []Message) {
	tb.Helper()
	if tally := Account(sent, arrived); !tally.Within(0) {
		tb.Errorf("of %d messages: %s", len(sent), tally)
	}
}
