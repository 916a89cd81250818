package main

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"wasmrouter/engine/config"
)

type graphCommand struct{}

func (graphCommand) Run(g *globals) error {
	plan, err := config.Load(g.Config)
	if err != nil {
		return err
	}
	fmt.Println("flowchart LR")
	// An output and a source that name the same stream or queue are one node.
	nodes := map[string]string{}
	node := func(broker *config.Broker, kind, name string) string {
		label := fmt.Sprintf("%s: %s %s", broker.Name, kind, name)
		if nodes[label] == "" {
			nodes[label] = "p" + strconv.Itoa(len(nodes))
			fmt.Printf("    %s[(%s)]\n", nodes[label], mermaidLabel(label))
		}
		return nodes[label]
	}
	for i, route := range plan.All() {
		id := "r" + strconv.Itoa(i)
		fmt.Printf("    %s{{%s}}\n", id, mermaidLabel(routeLabel(route)))
		arrow := "-->"
		if route.Request != nil {
			arrow = "<-->"
		}
		switch from := route.From; {
		case from.Broker.Kind == config.Rabbit:
			printEdge(node(from.Broker, "queue", from.Queue), arrow, id, "")
		case route.Request != nil:
			printEdge(node(from.Broker, "subject", from.Subjects[0]), arrow, id, "")
		default:
			printEdge(node(from.Broker, "stream", from.Stream), arrow, id, strings.Join(from.Subjects, ", "))
		}
		for j, to := range route.To {
			rule := route.Rules.Outputs[j]
			kind, name, label := "queue", to.Address.String(), rule.Name
			switch {
			case to.Exchange != "":
				kind, name, label = "exchange", to.Exchange, label+" as "+name
			case to.Stream != "":
				kind, name, label = "stream", to.Stream, label+" as "+name
			case to.Broker.Kind == config.NATS:
				kind = "subject"
			}
			if rule.When != nil {
				label += " when " + rule.When.String()
			} else if rule.Otherwise {
				label += " otherwise"
			}
			label += describeChanges(&rule, to.Transform)
			if rule.Rate > 0 {
				label += ", " + describeRate(rule.Rate)
			}
			printEdge(id, arrow, node(to.Broker, kind, name), label)
		}
	}
	return nil
}

// routeLabel names a route, its steps in the order in which they run, and its order and rate.
func routeLabel(route *config.Route) string {
	label := route.Rules.Name
	if route.Rules.Split != nil {
		label += ", split by " + route.Rules.Split.String()
	}
	if route.Transform != nil {
		label += ", transformed by " + route.Transform.Name
	}
	if route.Classify != nil {
		label += ", classified by " + route.Classify.Name
	}
	if route.Request != nil {
		label += ", " + describeRequest(route.Request)
	}
	return strings.Join(append([]string{label}, describePace(&route.Rules)...), ", ")
}

// describeChanges is the end of an output's label.
func describeChanges(rule *config.OutputRule, transform *config.Guest) (label string) {
	if rule.Edits != nil {
		label += ", " + rule.Edits.String()
	}
	if transform != nil {
		label += ", transformed by " + transform.Name
	}
	if rule.DedupeBy != nil {
		label += ", deduplicated by " + rule.DedupeBy.String()
	}
	return label
}

func printEdge(from, arrow, to, label string) {
	if label != "" {
		label = "|" + mermaidLabel(label) + "|"
	}
	fmt.Printf("    %s %s%s %s\n", from, arrow, label, to)
}

// mermaidLabel quotes a label, with every character that could be markup as an entity.
func mermaidLabel(label string) string {
	var b strings.Builder
	for _, r := range label {
		if strings.ContainsRune("\"#&<>`|%$\\", r) || !unicode.IsGraphic(r) {
			fmt.Fprintf(&b, "#%d;", r)
		} else {
			b.WriteRune(r)
		}
	}
	return `"` + b.String() + `"`
}
