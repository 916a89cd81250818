package main

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"wasmrouter/engine/admin"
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
	nodes := map[admin.Place]string{}
	node := func(place admin.Place) string {
		if nodes[place] == "" {
			nodes[place] = "p" + strconv.Itoa(len(nodes))
			fmt.Printf("    %s[(%s)]\n", nodes[place], mermaidLabel(fmt.Sprintf("%s: %s %s", place.Broker, place.Kind, place.Name)))
		}
		return nodes[place]
	}
	for i, route := range plan.All() {
		id, shape := "r"+strconv.Itoa(i), admin.ShapeOf(route)
		fmt.Printf("    %s{{%s}}\n", id, mermaidLabel(withSteps(route.Rules.Name, shape.Steps)))
		arrow := "-->"
		if route.Request != nil {
			arrow = "<-->"
		}
		printEdge(node(shape.Source), arrow, id, strings.Join(shape.Subjects, ", "))
		for _, out := range shape.Outputs {
			label := out.Name
			if out.Address != "" {
				label += " as " + out.Address
			}
			if out.Condition != "" {
				label += " " + out.Condition
			}
			printEdge(id, arrow, node(out.Place), withSteps(label, out.Steps))
		}
	}
	return nil
}

func withSteps(label string, steps []string) string {
	return strings.Join(append([]string{label}, steps...), ", ")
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
