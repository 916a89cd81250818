package config

import (
	"slices"
	"strings"

	"wasmrouter/engine/message"
)

func (b *Broker) planExchange(key, name string) {
	exists := name == "" || strings.HasPrefix(name, "amq.")
	if !exists && !slices.ContainsFunc(b.Exchanges, func(e Exchange) bool { return e.Name == name }) {
		b.Exchanges = append(b.Exchanges, Exchange{Key: key, Name: name})
	}
}

func (b *Broker) planQueue(key, name string, bindings []Binding) {
	i := slices.IndexFunc(b.Queues, func(q Queue) bool { return q.Name == name })
	if i < 0 {
		i, b.Queues = len(b.Queues), append(b.Queues, Queue{Key: key, Name: name})
	}
	queue := &b.Queues[i]
	for _, binding := range bindings {
		if !slices.Contains(queue.Bindings, binding) {
			queue.Bindings = append(queue.Bindings, binding)
		}
	}
}

type streamID struct {
	broker *Broker
	name   string
}

// streamUse is a `from` or an output that names a stream.
type streamUse struct {
	stream streamID
	table  *table
	// patterns came from the table's subjectKey.
	subjectKey string
	patterns   []string
}

func (l *loader) useStream(t *table, subjectKey string, broker *Broker, stream string, patterns []string) {
	if stream != "" {
		l.streamUses = append(l.streamUses, streamUse{streamID{broker, stream}, t, subjectKey, patterns})
	}
}

// planStreams gives each stream to create the subjects of every route that names it.
func (l *loader) planStreams() {
	uses := map[streamID][]streamUse{}
	for _, use := range l.streamUses {
		uses[use.stream] = append(uses[use.stream], use)
	}
	for _, use := range l.streamUses {
		if !use.table.flag("create") || uses[use.stream] == nil {
			continue
		}
		stream := Stream{Key: use.table.path.String(), Name: use.stream.name, Subjects: streamSubjects(use.table, uses[use.stream])}
		delete(uses, use.stream)
		checkDisjoint(use.table, stream, use.stream.broker.Streams)
		use.stream.broker.Streams = append(use.stream.broker.Streams, stream)
	}
}

func streamSubjects(creator *table, uses []streamUse) []string {
	var subjects []string
	reported := false
	for _, use := range uses {
		reported = reported || use.table.failed(use.subjectKey)
		for _, pattern := range use.patterns {
			// A stream on such a pattern would capture the server's own API and replies.
			if first, _, _ := strings.Cut(pattern, "."); first != "*" && first != ">" {
				subjects = merge(subjects, pattern)
			} else if use.table.flag("create") {
				reported = true
				use.table.fail(use.subjectKey, "stream %q cannot be created on %q, which begins with a wildcard: begin %s with a fixed token, such as %q",
					use.stream.name, pattern, use.subjectKey, strings.ToLower(use.stream.name)+".")
			}
		}
	}
	if subjects == nil && !reported {
		name := uses[0].stream.name
		creator.fail("create", `no route gives stream %q any subjects: add them, such as subjects = ["%s.>"]`, name, strings.ToLower(name))
	}
	return subjects
}

// merge adds a pattern to a list in which no two overlap. It widens patterns where needed to keep that true.
func merge(subjects []string, pattern string) []string {
	for {
		i := slices.IndexFunc(subjects, func(s string) bool { return message.SubjectsOverlap(s, pattern) })
		if i < 0 {
			return append(subjects, pattern)
		}
		if message.SubjectCovers(subjects[i], pattern) {
			return subjects
		}
		pattern = widen(subjects[i], pattern)
		subjects = slices.Delete(subjects, i, i+1)
	}
}

// widen returns the narrowest pattern that covers two that overlap.
func widen(a, b string) string {
	tokens, others := strings.Split(a, "."), strings.Split(b, ".")
	for i, token := range tokens {
		if token == ">" || others[i] == ">" {
			return strings.Join(append(tokens[:i], ">"), ".")
		}
		if token != others[i] {
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}

func checkDisjoint(creator *table, stream Stream, others []Stream) {
	for _, other := range others {
		for _, theirs := range other.Subjects {
			for _, ours := range stream.Subjects {
				if message.SubjectsOverlap(ours, theirs) {
					creator.fail("create", "stream %q on %q would overlap stream %q on %q (%s), which NATS forbids: use one stream, or subjects that differ",
						stream.Name, ours, other.Name, theirs, other.Key)
					return
				}
			}
		}
	}
}
