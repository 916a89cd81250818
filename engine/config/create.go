package config

import (
	"slices"
	"strings"

	"wasmrouter/engine/message"
)

// creation names something that `create` can make: a stream on NATS, or an exchange on RabbitMQ.
type creation struct {
	broker *Broker
	name   string
}

// settings are what a `create` table says.
type settings struct {
	table    *table
	stream   Stream
	exchange Exchange
}

// loadSettings reads t's `create`, if that is a table, as the settings of the named stream or exchange.
func (l *loader) loadSettings(t *table, broker *Broker, name string) {
	given := &settings{table: t.section("create")}
	if given.table == nil || len(given.table.values) == 0 {
		return
	}
	given.table.checkKind(broker)
	given.table.load(pickKeys(createKeys(&given.stream, &given.exchange), given.table.keyNames()...))
	if slices.ContainsFunc(given.table.keys, func(k key) bool { return given.table.failed(k.name) }) {
		return
	}
	switch first := l.settings[creation{broker, name}]; {
	case broker.Kind == Rabbit && !t.has("exchange"):
		given.table.fail("type", "is the type of an exchange, and none is named here: write create = true, which makes a quorum queue")
	case broker.Kind == Rabbit && strings.HasPrefix(name, "amq."):
		given.table.fail("type", "has no effect on %q, which RabbitMQ makes itself: write create = true", name)
	case broker.Embedded != nil && given.stream.Replicas > 1:
		given.table.fail("replicas", "is %d, but broker %q is a single embedded server: remove it, or use a NATS cluster", given.stream.Replicas, broker.Name)
	case name == "":
	case first == nil:
		l.settings[creation{broker, name}] = given
	case fingerprint([]any{first.stream, first.exchange}) != fingerprint([]any{given.stream, given.exchange}):
		t.fail("create", "has other settings for %q than %s: keep them in one place, and write create = true in the other", name, first.table.path)
	}
}

// applySettings completes the streams and exchanges to create. The table in one place serves every `create = true` of the same thing.
func (l *loader) applySettings() {
	for _, broker := range l.plan.Brokers {
		for i := range broker.Streams {
			stream := &broker.Streams[i]
			if given := l.settings[creation{broker, stream.Name}]; given != nil {
				stream.MaxAge, stream.MaxBytes, stream.Replicas = given.stream.MaxAge, given.stream.MaxBytes, given.stream.Replicas
			}
		}
		for i := range broker.Exchanges {
			if given := l.settings[creation{broker, broker.Exchanges[i].Name}]; given != nil {
				broker.Exchanges[i].Type = given.exchange.Type
			}
		}
	}
}

func (b *Broker) planExchange(key, name string) {
	exists := name == "" || strings.HasPrefix(name, "amq.")
	if !exists && !slices.ContainsFunc(b.Exchanges, func(e Exchange) bool { return e.Name == name }) {
		b.Exchanges = append(b.Exchanges, Exchange{Key: key, Name: name, Type: "topic"})
	}
}

// exchangeType returns the type of a built-in exchange or of one to create, or else "".
func (b *Broker) exchangeType(name string) string {
	if i := slices.IndexFunc(b.Exchanges, func(e Exchange) bool { return e.Name == name }); i >= 0 {
		return b.Exchanges[i].Type
	}
	if kind, builtIn := strings.CutPrefix(name, "amq."); builtIn {
		return kind
	}
	return ""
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

// streamUse is a `from` or an output that names a stream.
type streamUse struct {
	stream creation
	table  *table
	// patterns came from the table's subjectKey.
	subjectKey string
	patterns   []string
}

func (l *loader) useStream(t *table, subjectKey string, broker *Broker, stream string, patterns []string) {
	if stream != "" {
		l.streamUses = append(l.streamUses, streamUse{creation{broker, stream}, t, subjectKey, patterns})
	}
}

// planStreams gives each stream to create the subjects of every route that names it.
func (l *loader) planStreams() {
	uses := map[creation][]streamUse{}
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
