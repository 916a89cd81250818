package config

import (
	"path/filepath"
	"strings"
)

// loader builds a Plan. It continues after an error, to report them all, so until the end the plan may be incomplete.
type loader struct {
	plan *Plan
	root *table

	brokers index[Broker]
	guests  index[Guest]
	routes  index[Route]

	// tables has the table that each route was read from, for reporting errors.
	tables     map[*Route]*table
	streamUses []streamUse
	settings   map[creation]*settings
}

// Load reads and validates a routes file. An error is of type FileErrors.
func Load(path string) (*Plan, error) {
	doc, raw, err := readDocument(path, fileKeys)
	if err != nil {
		return nil, err
	}
	doc.dir, err = filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, FileErrors{{Path: path, Text: err.Error()}}
	}
	l := &loader{plan: &Plan{Path: path, file: doc}, root: doc.table(nil, fileKeys, raw), tables: map[*Route]*table{}, settings: map[creation]*settings{}}
	for _, t := range l.root.entries("brokers") {
		l.plan.Brokers = append(l.plan.Brokers, l.brokers.add(t.name(), l.broker(t)))
	}
	for _, t := range l.root.entries("guests") {
		l.plan.Guests = append(l.plan.Guests, l.guests.add(t.name(), loadGuest(t)))
	}
	l.store(l.root.section("store"))
	l.root.section("http").load(httpKeys(l.plan))
	for _, t := range l.root.entries("routes") {
		l.plan.Routes = append(l.plan.Routes, l.routes.add(t.name(), l.route(t)))
	}
	for _, t := range l.root.entries("requests") {
		l.plan.Requests = append(l.plan.Requests, l.request(t))
	}
	if len(l.plan.All()) == 0 && !l.root.failed("routes") && !l.root.failed("requests") {
		l.root.fail("routes", "the file has no route: add [routes.NAME] or [requests.NAME] with `from` and `to.NAME`")
	}
	l.planStreams()
	l.applySettings()
	l.checkRoutingKeys()
	l.checkIgnoreFrom()
	l.checkCompetition()
	l.checkRequestSources()
	l.checkCapturedSubjects()
	l.checkCycles(l.plan.Routes)
	l.checkCycles(l.plan.Requests)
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
	if item == nil && strings.Contains(name, "://") {
		t.fail(key, "takes the name of a %s, and not a URL%s: write the name from its heading, [%[1]ss.NAME]", noun, Suggest("", x.names))
	} else if item == nil && name != "" {
		t.fail(key, "there is no %s %.80q%s: correct the name, or add [%ss.NAME]", noun, name, Suggest(name, x.names), noun)
	}
	return item
}

// brokerOf returns the broker that a table names, or nil if it or its kind is unknown.
func (l *loader) brokerOf(t *table) *Broker {
	if l.root.failed("brokers") {
		return nil
	}
	if broker := l.brokers.find(t, "broker", t.text("broker"), "broker"); broker != nil && broker.Kind != "" {
		return broker
	}
	return nil
}

func loadGuest(t *table) *Guest {
	guest := &Guest{Name: t.name()}
	t.load(guestKeys(guest))
	guest.SHA256 = strings.ToLower(guest.SHA256)
	return guest
}

func (l *loader) store(t *table) {
	store := &l.plan.Store
	t.load(storeKeys(store))
	if l.root.has("requests") && len(l.root.entries("routes")) == 0 && !l.root.has("store") {
		return
	}
	if t.has("broker") {
		store.Broker = l.brokerOf(t)
	} else if !l.root.failed("brokers") {
		store.Broker = l.onlyNATS(t)
	}
	switch {
	case store.Broker == nil:
	case store.Broker.Kind != NATS:
		t.fail("broker", "%q is RabbitMQ, but parked messages are kept in JetStream: name a NATS broker", store.Broker.Name)
	case store.Broker.Embedded != nil && store.Replicas > 1:
		t.fail("replicas", "is %d, but broker %q is a single embedded server: remove it, or use a NATS cluster", store.Replicas, store.Broker.Name)
	}
}

// onlyNATS returns the default broker of the store, or nil if there is not exactly one NATS broker.
func (l *loader) onlyNATS(store *table) *Broker {
	var names []string
	for _, broker := range l.plan.Brokers {
		if broker.Kind == "" {
			return nil // This broker already has an error, and may be meant as NATS.
		}
		if broker.Kind == NATS {
			names = append(names, broker.Name)
		}
	}
	switch len(names) {
	case 1:
		return l.brokers.byName[names[0]]
	case 0:
		store.fail("", `parked messages need a NATS broker: add [brokers.nats] with a url, or with embedded = { dir = "data" } to run one inside the router`)
	default:
		store.fail("broker", "there are several NATS brokers (%s): say which keeps parked messages, such as [store] broker = %q", strings.Join(names, ", "), names[0])
	}
	return nil
}
