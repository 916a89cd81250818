package admin

import (
	"strconv"
	"strings"

	"wasmrouter/engine/config"
)

// Shape is a route as a picture shows it: where it reads, what it does and where it sends.
type Shape struct {
	Source Place `json:"source"`
	// Subjects are the filters of a source that is a stream.
	Subjects []string `json:"subjects,omitempty"`
	// Steps are in the order in which they run, and then come the route's order and rate.
	Steps   []string      `json:"steps,omitempty"`
	Outputs []OutputShape `json:"outputs"`
}

// Place is something on a broker. An output and a source that name the same one have equal Places.
type Place struct {
	Broker string    `json:"broker"`
	Kind   PlaceKind `json:"kind"`
	Name   string    `json:"name"`
}

// PlaceKind is the broker's word for a Place.
type PlaceKind string

// The kinds of place.
const (
	Queue    PlaceKind = "queue"
	Exchange PlaceKind = "exchange"
	Stream   PlaceKind = "stream"
	Subject  PlaceKind = "subject"
)

// OutputShape is one output of a Shape.
type OutputShape struct {
	Name  string `json:"name"`
	Place Place  `json:"place"`
	// Address is the key at an exchange, or the subject in a stream.
	Address string `json:"address,omitempty"`
	// Condition is "when …", "otherwise" or empty.
	Condition string `json:"condition,omitempty"`
	// Steps are its edits, its transform and its rate.
	Steps []string `json:"steps,omitempty"`
}

// ShapeOf describes a route or a request of the routes file.
func ShapeOf(route *config.Route) Shape {
	shape := Shape{Steps: routeSteps(route)}
	switch from := route.From; {
	case from.Broker.Kind == config.Rabbit:
		shape.Source = Place{from.Broker.Name, Queue, from.Queue}
	case route.Request != nil:
		shape.Source = Place{from.Broker.Name, Subject, from.Subjects[0]}
	default:
		shape.Source, shape.Subjects = Place{from.Broker.Name, Stream, from.Stream}, from.Subjects
	}
	for i := range route.To {
		shape.Outputs = append(shape.Outputs, outputShape(&route.Rules.Outputs[i], &route.To[i]))
	}
	return shape
}

func outputShape(rule *config.OutputRule, to *config.Output) OutputShape {
	out := OutputShape{Name: rule.Name, Place: Place{to.Broker.Name, Queue, to.Address.String()}, Steps: changeSteps(rule, to.Transform)}
	switch {
	case to.Exchange != "":
		out.Place.Kind, out.Place.Name, out.Address = Exchange, to.Exchange, to.Address.String()
	case to.Stream != "":
		out.Place.Kind, out.Place.Name, out.Address = Stream, to.Stream, to.Address.String()
	case to.Broker.Kind == config.NATS:
		out.Place.Kind = Subject
	}
	if rule.When != nil {
		out.Condition = "when " + rule.When.String()
	} else if rule.Otherwise {
		out.Condition = "otherwise"
	}
	if rule.Rate > 0 {
		out.Steps = append(out.Steps, DescribeRate(rule.Rate))
	}
	return out
}

func routeSteps(route *config.Route) (steps []string) {
	if route.Rules.Split != nil {
		steps = append(steps, "split by "+route.Rules.Split.String())
	}
	if route.Transform != nil {
		steps = append(steps, "transformed by "+route.Transform.Name)
	}
	if route.Classify != nil {
		steps = append(steps, "classified by "+route.Classify.Name)
	}
	if r := route.Request; r != nil {
		steps = append(steps, "request/reply within "+r.Timeout.String())
		if changes := changeSteps(&config.OutputRule{Edits: r.ReplyEdits}, r.ReplyTransform); len(changes) > 0 {
			steps = append(steps, "the reply: "+strings.Join(changes, ", "))
		}
	}
	return append(steps, DescribePace(&route.Rules)...)
}

func changeSteps(rule *config.OutputRule, transform *config.Guest) (steps []string) {
	if rule.Edits != nil {
		steps = append(steps, rule.Edits.String())
	}
	if transform != nil {
		steps = append(steps, "transformed by "+transform.Name)
	}
	if rule.DedupeBy != nil {
		steps = append(steps, "deduplicated by "+rule.DedupeBy.String())
	}
	return steps
}

// DescribeRate writes a rate in the shortest unit in which it is at least one message.
func DescribeRate(rate config.Rate) string {
	count, unit := float64(rate), "s"
	switch {
	case rate < 1.0/60:
		count, unit = count*3600, "h"
	case rate < 1:
		count, unit = count*60, "m"
	}
	return "at most " + strconv.FormatFloat(count, 'g', 7, 64) + "/" + unit
}

// DescribePace names a route's order and its own rate, if it has them.
func DescribePace(rules *config.Rules) (parts []string) {
	if rules.OrderBy != nil {
		parts = append(parts, "in order by "+rules.OrderBy.String())
	} else if rules.Ordered {
		parts = append(parts, "in order")
	}
	if rules.Rate > 0 {
		parts = append(parts, DescribeRate(rules.Rate))
	}
	return parts
}
