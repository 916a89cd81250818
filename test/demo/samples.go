package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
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
	orders   = place{inStream, "ORDERS"}
	normal   = place{inQueue, "orders.normal"}
	review   = place{inQueue, "orders.review"}
	refused  = place{parkedAs, "refused"}
	payments = place{inQueue, "payments"}
	ledger   = place{inStream, "PAYMENTS"}
	audit    = place{inStream, "AUDIT"}
)

type sample struct {
	id, body string
	from     place
	// want only judges the run. What is printed is read from the brokers.
	want []place
}

var samples = []sample{
	{"order-1", `{"amount":40}`, orders, []place{normal}},
	{"order-2", `{"amount":2500}`, orders, []place{review}},
	{"order-3", `{"amount":"a lot"}`, orders, []place{refused}},
	{"order-4", `{"amount":999}`, orders, []place{normal}},
	{"payment-1", `{"amount":120}`, payments, []place{ledger}},
	{"payment-2", `{"amount":25000}`, payments, []place{ledger, audit}},
}

// foundCopy is one copy of a message.
type foundCopy struct {
	place place
	note  string
}

// copiesByID holds the copies of each message.
type copiesByID map[string][]foundCopy

// mismatch is nil when each sample is where it belongs, once, and nothing else was seen.
func (seen copiesByID) mismatch() error {
	var problems []error
	unexpected := maps.Clone(seen)
	for _, s := range samples {
		delete(unexpected, s.id)
		var got []place
		for _, one := range seen[s.id] {
			got = append(got, one.place)
		}
		if !slices.Equal(got, s.want) {
			problems = append(problems, fmt.Errorf("%s belongs in %v, but was found in %v", s.id, s.want, got))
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
			places = append(places, one.place.String()+one.note)
		}
		if places == nil {
			places = []string{"nowhere"}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", s.id, s.body, s.from, strings.Join(places, " and "))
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
	return nil
}
