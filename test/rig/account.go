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

// Diff lists, by id, how what arrived differs from what was sent.
type Diff struct {
	Missing    []string
	Duplicated []string // once for each extra copy
	Unexpected []string
	Altered    []string // the body changed
}

// Account compares what arrived with what was sent.
func Account(sent, arrived []Message) (diff Diff) {
	bodies := make(map[string][]byte, len(sent))
	for _, m := range sent {
		bodies[m.ID] = m.Body
	}
	seen := make(map[string]bool, len(sent))
	for _, m := range arrived {
		body, expected := bodies[m.ID]
		if !expected {
			diff.Unexpected = append(diff.Unexpected, m.ID)
			continue
		}
		if seen[m.ID] {
			diff.Duplicated = append(diff.Duplicated, m.ID)
		}
		if !bytes.Equal(body, m.Body) {
			diff.Altered = append(diff.Altered, m.ID)
		}
		seen[m.ID] = true
	}
	for _, m := range sent {
		if !seen[m.ID] {
			diff.Missing = append(diff.Missing, m.ID)
		}
	}
	return diff
}

// Within reports whether everything arrived intact, with at most so many extra copies.
func (d Diff) Within(duplicates int) bool {
	return len(d.Missing)+len(d.Unexpected)+len(d.Altered) == 0 && len(d.Duplicated) <= duplicates
}

func (d Diff) String() string {
	some := func(kind string, ids []string) string {
		return fmt.Sprintf("%d %s %q", len(ids), kind, ids[:min(len(ids), 10)])
	}
	return strings.Join([]string{
		some("missing", d.Missing), some("duplicated", d.Duplicated), some("unexpected", d.Unexpected), some("altered", d.Altered),
	}, ", ")
}

// ExactlyOnce fails the test unless each message arrived once and intact, and no other did.
func ExactlyOnce(tb testing.TB, sent, arrived []Message) {
	tb.Helper()
	if diff := Account(sent, arrived); !diff.Within(0) {
		tb.Errorf("of %d messages: %s", len(sent), diff)
	}
}
