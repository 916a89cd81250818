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
	for i, route := range plan.Routes {
		id := "r" + strconv.Itoa(i)
		fmt.Printf("    %s{{%s}}\n", id, mermaidLabel(routeLabel(route)))
		if from := route.From; from.Broker.Kind == config.NATS {
			printEdge(node(from.Broker, "stream", from.Stream), id, strings.Join(from.Subjects, ", "))
		} else {
			printEdge(node(from.Broker, "queue", from.Queue), id, "")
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
			printEdge(id, node(to.Broker, kind, name), label)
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

func printEdge(from, to, label string) {
	if label != "" {
		label = "|" + mermaidLabel(label) + "|"
	}
	fmt.Printf("    %s -->%s %s\n", from, label, to)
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
