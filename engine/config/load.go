package config

import (
	"cmp"
	"encoding/hex"
	"net"
	"path/filepath"
	"strings"
)

// loader builds a Plan. It goes on after a mistake, so until the end the plan may have gaps.
type loader struct {
	plan *Plan
	root *table
	dir  string

	brokers index[Broker]
	guests  index[Guest]
	routes  index[Route]

	// tables leads from a route back to where it was written.
	tables   map[*Route]*table
	mentions []streamMention
}

// Load reads and validates a routes file. An error is of type Mistakes.
func Load(path string) (*Plan, error) {
	doc, raw, err := readDocument(path)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, FileErrors{{Path: path, Text: err.Error()}}
	}
	l := &loader{plan: &Plan{Path: path}, root: doc.table(nil, fileKeys, raw), dir: dir, tables: map[*Route]*table{}}
	for _, t := range l.root.entries("brokers") {
		l.plan.Brokers = append(l.plan.Brokers, l.brokers.add(t.name(), l.broker(t)))
	}
	for _, t := range l.root.entries("guests") {
		l.plan.Guests = append(l.plan.Guests, l.guests.add(t.name(), l.guest(t)))
	}
	l.store(l.root.section("store"))
	l.http(l.root.section("http"))
	for _, t := range l.root.entries("routes") {
		l.plan.Routes = append(l.plan.Routes, l.routes.add(t.name(), l.route(t)))
	}
	if len(l.plan.Routes) == 0 && !l.root.refused("routes") {
		l.root.refuse("routes", "the file has no route: add [routes.NAME] with `from` and `to.NAME`")
	}
	l.planStreams()
	l.checkIgnoreFrom()
	l.checkCompetition()
	l.checkCycles()
	if err := doc.err(); err != nil {
		return nil, err
	}
	return l.plan, nil
}

// index holds the brokers, guests or routes by name.
type index[T any] struct {
	names  []string
	byName map[string]*T
}

func (x *index[T]) add(name string, item *T) *T {
	if x.byName == nil {
		x.byName = map[string]*T{}
	}
	x.names, x.byName[name] = append(x.names, name), item
	return item
}

// find returns the item that a key refers to by name, or nil.
func (x *index[T]) find(t *table, key, name, noun string) *T {
	item := x.byName[name]
	if item == nil && name != "" {
		t.refuse(key, "there is no %s %.80q%s: correct the name, or add [%ss.NAME]", noun, name, Suggest(name, x.names), noun)
	}
	return item
}

// brokerOf returns the broker that a table names, or nil if it or its kind is unknown.
func (l *loader) brokerOf(t *table) *Broker {
	if l.root.refused("brokers") {
		return nil
	}
	if broker := l.brokers.find(t, "broker", t.text("broker"), "broker"); broker != nil && broker.Kind != "" {
		return broker
	}
	return nil
}

// path returns a key's path, made absolute from the routes file's folder.
func (l *loader) path(t *table, name string) string {
	path := t.text(name)
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(l.dir, path)
}

func (l *loader) guest(t *table) *Guest {
	guest := &Guest{
		Name:    t.name(),
		File:    l.path(t, "file"),
		Config:  get(t, "config", []byte("{}")),
		SHA256:  strings.ToLower(t.text("sha256")),
		Timeout: get(t, "timeout", DefaultGuestTimeout),
		Memory:  get(t, "memory", DefaultGuestMemory),
	}
	if digest, err := hex.DecodeString(guest.SHA256); guest.SHA256 != "" && (err != nil || len(digest) != 32) {
		t.refuse("sha256", "must be the 64 hexadecimal digits that sha256sum prints for the file")
	}
	return guest
}

func (l *loader) store(t *table) {
	store := &l.plan.Store
	store.Name, store.Replicas = cmp.Or(t.text("name"), "router"), get(t, "replicas", 0)
	if !validName(store.Name) {
		t.refuse("name", "is not a valid name: "+nameRule)
	}
	if t.has("broker") {
		store.Broker = l.brokerOf(t)
	} else if !l.root.refused("brokers") {
		store.Broker = l.onlyNATS(t)
	}
	switch {
	case store.Broker == nil:
	case store.Broker.Kind != NATS:
		t.refuse("broker", "%q is RabbitMQ, but parked messages are kept in JetStream: name a NATS broker", store.Broker.Name)
	case store.Broker.Embedded != nil && store.Replicas > 1:
		t.refuse("replicas", "is %d, but broker %q is a single embedded server: remove it, or use a NATS cluster", store.Replicas, store.Broker.Name)
	}
}

func (l *loader) http(t *table) {
	l.plan.Listen = t.text("listen")
	if _, port, err := net.SplitHostPort(l.plan.Listen); l.plan.Listen != "" && (err != nil || portNumber(port) == 0) {
		t.refuse("listen", `must be a host and a port from 1 to 65535, such as "127.0.0.1:9464"`)
	}
}

func (l *loader) onlyNATS(store *table) *Broker {
	var names []string
	for _, broker := range l.plan.Brokers {
		if broker.Kind == "" {
			return nil // already reported, and it may be meant as NATS
		}
		if broker.Kind == NATS {
			names = append(names, broker.Name)
		}
	}
	switch len(names) {
	case 1:
		return l.brokers.byName[names[0]]
	case 0:
		store.refuse("", `parked messages need a NATS broker: add [brokers.nats] with a url, or with embedded = { dir = "data" } to run one inside the router`)
	default:
		store.refuse("broker", "there are several NATS brokers (%s): say which keeps parked messages, such as [store] broker = %q", strings.Join(names, ", "), names[0])
	}
	return nil
}
