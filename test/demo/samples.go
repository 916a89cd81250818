package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

// place is somewhere that a message can be.
type place struct {
	kind kind
	name string // for a parked message, the reason
}

type kind string

const (
	inQueue  kind = "RabbitMQ queue"
	inStream kind = "NATS stream"
	parkedAs kind = "parked as"
)

func (p place) String() string { return string(p.kind) + " " + p.name }

var (
	orders    = place{inStream, "ORDERS"}
	normal    = place{inQueue, "orders.normal"}
	review    = place{inQueue, "orders.review"}
	refused   = place{parkedAs, "refused"}
	payments  = place{inQueue, "payments"}
	ledger    = place{inStream, "PAYMENTS"}
	audit     = place{inStream, "AUDIT"}
	shipments = place{inQueue, "shipments"}
	parcels   = place{inStream, "PARCELS"}
)

type sample struct {
	id, body string
	from     place
	// want only judges the run. What is printed is read from the brokers.
	want []wantedCopy
}

// wantedCopy is a copy that must be found. Its body is the sample's unless it gives one, and its subject is checked only if it gives one.
type wantedCopy struct {
	place         place
	subject, body string
}

var samples = []sample{
	{"order-1", `{"amount":40}`, orders, []wantedCopy{{place: normal}}},
	{"order-2", `{"amount":2500}`, orders, []wantedCopy{{place: review}}},
	{"order-3", `{"amount":"a lot"}`, orders, []wantedCopy{{place: refused}}},
	{"order-4", `{"amount":999}`, orders, []wantedCopy{{place: normal}}},
	{"payment-1", `{"amount":120}`, payments, []wantedCopy{{place: ledger}}},
	{"payment-2", `{"amount":25000,"card":"4111111111111111"}`, payments, []wantedCopy{{place: ledger}, {place: audit, body: `{"amount":25000}`}}},
	{"shipment-1", `{"parcels":[{"region":"eu"},{"region":"us"}]}`, shipments, []wantedCopy{
		{parcels, "parcels.eu", `{"region":"eu"}`}, {parcels, "parcels.us", `{"region":"us"}`},
	}},
}

// foundCopy is one copy of a message, or of a part of it. A parked one has only a detail.
type foundCopy struct {
	place                 place
	subject, body, detail string
}

func (s sample) matches(want wantedCopy, found foundCopy) bool {
	if want.place != found.place || want.subject != "" && want.subject != found.subject {
		return false
	}
	return found.place.kind == parkedAs || found.body == cmp.Or(want.body, s.body)
}

// describe says where a copy is, and shows its body if the router changed that.
func (s sample) describe(found foundCopy) string {
	switch {
	case found.place.kind == parkedAs:
		return fmt.Sprintf("%s: %s", found.place, found.detail)
	case found.body != s.body:
		return fmt.Sprintf("%s, on %s, as %s", found.place, found.subject, found.body)
	}
	return found.place.String()
}

// copiesByID holds the copies of each message.
type copiesByID map[string][]foundCopy

// mismatch is nil when each sample is where it belongs, once, and nothing else was seen.
func (seen copiesByID) mismatch() error {
	var problems []error
	unexpected := maps.Clone(seen)
	for _, s := range samples {
		delete(unexpected, s.id)
		if !slices.EqualFunc(s.want, seen[s.id], s.matches) {
			problems = append(problems, fmt.Errorf("%s belongs in %v, but was found in %v", s.id, s.want, seen[s.id]))
		}
	}
	for id, copies := range unexpected {
		problems = append(problems, fmt.Errorf("%q was never sent, but was found in %s", id, copies[0].place))
	}
	return errors.Join(problems...)
}

func (seen copiesByID) print() error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nMESSAGE\tBODY\tSENT TO\tFOUND IN")
	for _, s := range samples {
		var places []string
		for _, one := range seen[s.id] {
			places = append(places, s.describe(one))
		}
		if places == nil {
			places = []string{"nowhere"}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", s.id, s.body, s.from, places[0])
		for _, other := range places[1:] {
			fmt.Fprintf(table, "\t\t\t%s\n", other)
		}
	}
	return table.Flush()
}

// show sends the samples, and prints where they are once all have arrived or time is up.
func show(ctx context.Context, s *environment) error {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	c, err := connect(s)
	if err != nil {
		return err
	}
	defer c.close()
	for _, m := range samples {
		if err := c.send(ctx, m); err != nil {
			return fmt.Errorf("sending %s: %w", m.id, err)
		}
	}
	var seen copiesByID
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		seen, err = c.readAll(ctx)
		if err != nil {
			return err
		}
		if seen.mismatch() == nil {
			break
		}
	}
	if err := errors.Join(seen.print(), seen.mismatch()); err != nil {
		return fmt.Errorf("%w\nrouter log:\n%s", err, s.router.Tail())
	}
	fmt.Printf("\nAll %d messages are accounted for.\n", len(samples))
	return c.showCall(ctx)
}
