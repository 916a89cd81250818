package cluster

import (
	"slices"

	"wasmrouter/engine/broker"
)

// Part names a route's source or one of its outputs.
type Part struct {
	Route string `json:"route"`
	// Key is "from" or "to.NAME", as in the routes file.
	Key string `json:"part"`
}

// RiskReport is a broker setting that can discard or stall messages, and all that it affects.
type RiskReport struct {
	broker.Risk
	Parts []Part `json:"parts"`
}

// GroupRisks returns each risk once, in the order of first appearance, with each of its parts once.
func GroupRisks(all []RiskReport) []RiskReport {
	var groups []RiskReport
	index := map[broker.Risk]int{}
	for _, r := range all {
		i, ok := index[r.Risk]
		if !ok {
			i, index[r.Risk] = len(groups), len(groups)
			groups = append(groups, RiskReport{Risk: r.Risk})
		}
		for _, part := range r.Parts {
			if !slices.Contains(groups[i].Parts, part) {
				groups[i].Parts = append(groups[i].Parts, part)
			}
		}
	}
	return groups
}

// fitRisks groups the risks, and returns those that fit into room bytes as JSON and how many do not.
func fitRisks(all []RiskReport, room int) (fitted []RiskReport, omitted int) {
	for _, r := range GroupRisks(all) {
		if takeRoom(&room, r) {
			fitted = append(fitted, r)
		} else {
			omitted++
		}
	}
	return fitted, omitted
}
