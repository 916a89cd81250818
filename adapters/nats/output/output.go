// Package output publishes to the JetStream streams behind a subject, and turns their answers into evidence.
//
// A survey (survey.go) finds out whether the output has a stream that can keep its messages. A template
// may reach any number of streams, so the publisher looks the others up by its messages' subjects (lookup.go).
//
// Of engine/ it may import message, config and broker.
package output

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

const (
	// maxPatterns bounds the requests by which a survey lists streams.
	maxPatterns = 16
	// maxDescribed bounds how many streams Inspect names, and for how many it lists risks.
	maxDescribed = 16
)

// Output publishes to the streams behind one subject or subject template.
type Output struct {
	client *natsconn.Client
	conf   config.Output
	window int
	// readsRabbit means that the route's source is on RabbitMQ.
	readsRabbit bool
	// holdsAddresses means that the route goes on with other subjects while one is full or missing. See tenants.go.
	holdsAddresses bool
	// narrowed covers the subjects that the output makes of its source's `subjects`, if it has any. A redriven message may have another.
	narrowed []string
	// patterns are the subjects for which the output needs a stream.
	patterns []string
}

// New returns one of a route's outputs.
func New(client *natsconn.Client, route *config.Route, conf config.Output) *Output {
	o := &Output{client: client, conf: conf, window: route.Rules.LargestWindow()}
	o.readsRabbit = route.From.Queue != ""
	o.holdsAddresses = route.HoldsAddressesAt(conf.Key)
	for _, filter := range route.From.Subjects {
		if pattern := conf.Address.PatternFor(filter); route.From.DeadLettersOf == "" && !natsconn.AnyCovers(o.narrowed, pattern) {
			o.narrowed = append(o.narrowed, pattern)
		}
	}
	o.patterns = o.narrowed
	if o.hasOneStream() || len(o.patterns) == 0 || len(o.patterns) > maxPatterns {
		o.patterns = []string{conf.Address.Pattern()}
	}
	return o
}

// hasOneStream reports whether all messages go to the same stream, so that a fault of that stream is an outage.
func (o *Output) hasOneStream() bool { return o.conf.Stream != "" || o.conf.Address.Fixed() }

// reaches reports whether some subject of the output matches one of the filters.
func (o *Output) reaches(filters []string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool {
		// No address can begin with $, so buckets and the store are out of reach.
		return !strings.HasPrefix(filter, "$") && natsconn.AnyOverlaps(o.patterns, filter)
	})
}

// Prepare implements broker.Output.
func (o *Output) Prepare(ctx context.Context) error {
	_, err := o.findStreams(ctx, surveyToPublish)
	return err
}

// Inspect reports the output's real guarantee, and changes nothing.
func (o *Output) Inspect(ctx context.Context) (broker.Capabilities, error) {
	streams, err := o.findStreams(ctx, surveyToInspect)
	if err != nil {
		return broker.Capabilities{}, err
	}
	found := broker.Capabilities{Level: config.Replicated}
	var names []string
	var atRisk, unfit int
	for _, t := range streams.targets {
		if t.unfit != nil {
			unfit++
			if unfit <= maxDescribed {
				o.describeUnfit(&found, t)
			}
			continue
		}
		found.Level = weaker(found.Level, t.level)
		name := fmt.Sprintf("stream %q", t.conf.Name)
		if t.toCreate {
			found.ToCreate = append(found.ToCreate, natsconn.DescribeStream(t.conf.Name))
			name += " (to be created)"
		}
		names = append(names, name)
		if t.conf.Duplicates > 0 && len(names) <= maxDescribed {
			found.Facts = append(found.Facts, fmt.Sprintf("stream %q stores a resend once within %s", t.conf.Name, t.conf.Duplicates))
		}
		if risks := slices.Concat(t.risks, o.expiryRisks(t)); len(risks) > 0 {
			atRisk++
			if atRisk <= maxDescribed {
				found.Risks = append(found.Risks, risks...)
			}
		}
	}
	if len(names) > maxDescribed {
		names = append(names[:maxDescribed], fmt.Sprintf("and %d more", len(names)-maxDescribed))
	}
	found.Summary = strings.Join(names, ", ")
	if more := max(atRisk-maxDescribed, 0) + max(unfit-maxDescribed, 0); more > 0 {
		found.Facts = append(found.Facts, fmt.Sprintf("%d more streams can discard messages or cannot be used: %s", more, narrowAdvice))
	}
	if streams.uninspected > 0 {
		// The publisher sends nothing to a stream that is weaker than this.
		found.Level = weaker(found.Level, o.leastLevel())
		found.Facts = append(found.Facts, fmt.Sprintf("%d more streams did not answer in time, and are checked when a message goes to them: %s",
			streams.uninspected, narrowAdvice))
	}
	return found, nil
}

const narrowAdvice = "set stream, or the source's subjects, to say which are meant"

// describeUnfit makes it a risk only if the routes file points towards the stream. A subject that begins with a wildcard reaches everyone's.
func (o *Output) describeUnfit(found *broker.Capabilities, t *target) {
	what := fmt.Sprintf("a message to %q would not be sent, because stream %q %s", t.conf.Subjects, t.conf.Name, t.unfit.problem)
	if slices.ContainsFunc(o.patterns, func(pattern string) bool { return pattern[0] == '>' || pattern[0] == '*' }) {
		found.Facts = append(found.Facts, what)
		return
	}
	found.Risks = append(found.Risks, broker.Risk{What: what, Fix: t.unfit.fix})
}

func (o *Output) leastLevel() config.Level {
	if o.conf.Require == "" {
		return config.Accepted
	}
	return o.conf.Require
}

func weaker(a, b config.Level) config.Level {
	if a.AtLeast(b) {
		return b
	}
	return a
}
