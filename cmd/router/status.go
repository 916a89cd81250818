package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/delivery"
	"wasmrouter/internal/wait"
)

// notRunning is a route of the file that no live replica has.
const notRunning delivery.State = "stopped"

// graphWidth is how many seconds of rates --watch draws.
const graphWidth = 20

type statusCommand struct {
	Watch bool `short:"w" help:"Refresh every second, until Ctrl-C."`
	JSON  bool `help:"Print one JSON object for each route."`
}

// routeStatus is one route across replicas.
type routeStatus struct {
	Route string `json:"route"`
	// State and Hold are from the replica that most needs attention.
	State    delivery.State `json:"state"`
	Hold     *delivery.Hold `json:"hold,omitempty"`
	PausedBy string         `json:"paused_by,omitempty"`
	Replicas int            `json:"replicas"`
	Rate     float64        `json:"rate"`
	InFlight int            `json:"in_flight"`
	// Backlog, Retrying and Parked are nil if the broker did not answer.
	Backlog  *uint64                `json:"backlog"`
	Retrying *uint64                `json:"retrying"`
	Parked   *uint64                `json:"parked"`
	Outputs  []cluster.OutputReport `json:"outputs"`
	// ReloadError is from a replica that runs this route and refused its last reload.
	ReloadError string                    `json:"reload_error,omitempty"`
	Incidents   []cluster.IncidentSummary `json:"incidents,omitempty"`
	// StoreIncidents are the same for every route.
	StoreIncidents []cluster.IncidentSummary `json:"store_incidents,omitempty"`
	Risks          []routeRisk               `json:"risks,omitempty"`
	// OmittedRisks counts the risks, of any route, for which the report of a replica that runs this route had no room.
	OmittedRisks int `json:"omitted_risks,omitempty"`
	// PoliciesUnseen names the route's RabbitMQ brokers that have no management_url.
	PoliciesUnseen []string `json:"policies_unseen,omitempty"`
}

// routeRisk is a risk to a route's source or to one of its outputs.
type routeRisk struct {
	Part string `json:"part"`
	broker.Risk
}

// merge lists the file's routes, and after them any others that a replica runs.
func (d *deployment) merge(reports []cluster.Report, controls *cluster.Controls, c *counts) []routeStatus {
	var all []routeStatus
	index := map[string]int{}
	row := func(name string) *routeStatus {
		if _, ok := index[name]; !ok {
			s := routeStatus{Route: name, State: notRunning, Outputs: []cluster.OutputReport{}}
			if order := controls.Routes[name]; order.Paused {
				s.State, s.PausedBy = cluster.Paused, order.By
			}
			if backlog, ok := c.backlog[name]; ok {
				s.Backlog = &backlog
			}
			if retrying, ok := c.retrying[name]; ok {
				s.Retrying = &retrying
			}
			if c.storeErr == nil {
				s.Parked = new(c.parkedOf(name))
			}
			index[name], all = len(all), append(all, s)
		}
		return &all[index[name]]
	}
	for _, route := range d.plan.Routes {
		row(route.Rules.Name).PoliciesUnseen = brokersWithUnseenPolicies(route)
	}
	urgency := cluster.States()
	for _, report := range reports {
		for _, route := range report.Routes {
			s := row(route.Route)
			if s.Replicas == 0 || slices.Index(urgency, route.State) > slices.Index(urgency, s.State) {
				s.State, s.Hold, s.Outputs = route.State, route.Hold, route.Outputs
			}
			s.Replicas, s.Rate, s.InFlight = s.Replicas+1, s.Rate+route.Rate, s.InFlight+route.InFlight
			if report.ReloadError != "" {
				s.ReloadError = report.ReloadError
			}
			s.OmittedRisks = max(s.OmittedRisks, report.OmittedRisks)
		}
	}
	for _, risk := range mergeRisks(reports) {
		for _, part := range risk.Parts {
			s := row(part.Route)
			s.Risks = append(s.Risks, routeRisk{Part: part.Key, Risk: risk.Risk})
		}
	}
	var ofStore []cluster.IncidentSummary
	for _, incident := range cluster.MergeIncidents(reports) {
		if incident.Route == "" {
			ofStore = append(ofStore, incident)
		} else {
			s := row(incident.Route)
			s.Incidents = append(s.Incidents, incident)
		}
	}
	for i := range all {
		all[i].StoreIncidents = ofStore
	}
	return all
}

func (c statusCommand) Run(ctx context.Context, g *globals) error {
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	f := d.fleet()
	if !c.Watch {
		return c.show(ctx, os.Stdout, d, f, nil)
	}
	history := map[string][]float64{}
	for {
		var frame bytes.Buffer
		if isTerminal(os.Stdout) && !c.JSON {
			frame.WriteString("\x1b[H\x1b[J") // home, and clear from there
		}
		switch err := c.show(ctx, &frame, d, f, history); {
		case ctx.Err() != nil:
			return nil
		case err != nil && c.JSON:
			report(err)
		case err != nil:
			fmt.Fprintln(&frame, harmless(err.Error()))
		}
		if _, err := frame.WriteTo(os.Stdout); err != nil {
			return err
		}
		if !wait.Sleep(ctx, time.Second) {
			return nil
		}
	}
}

// show prints the status once. history is nil unless rates are to be drawn.
func (c statusCommand) show(ctx context.Context, w io.Writer, d *deployment, f cluster.Cluster, history map[string][]float64) error {
	controls, err := f.Controls(ctx)
	if err != nil {
		return err
	}
	reports, err := f.Reports(ctx)
	if err != nil {
		return err
	}
	reports = slices.DeleteFunc(reports, func(r cluster.Report) bool { return r.Stopped })
	routes := d.merge(reports, &controls, d.count(ctx))
	if c.JSON {
		d.warnIfStoreFull(ctx)
		for _, route := range routes {
			if err := jsonLines(w).Encode(route); err != nil {
				return err
			}
		}
		return nil
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ROUTE\tSTATE\tRATE\tBACKLOG\tIN FLIGHT\tRETRYING\tPARKED\tOUTPUTS")
	for _, r := range routes {
		rate := fmt.Sprintf("%.0f/s", r.Rate)
		if history != nil {
			past := history[r.Route]
			history[r.Route] = append(slices.Clone(past[max(0, len(past)+1-graphWidth):]), r.Rate)
			rate = fmt.Sprintf("%-*s %s", graphWidth, sparkline(history[r.Route]), rate)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\n", harmless(r.Route), harmless(string(r.State)),
			rate, figure(r.Backlog), r.InFlight, figure(r.Retrying), figure(r.Parked), harmless(r.ratings()))
	}
	err = table.Flush()
	printRemarks(w, routes, reports)
	if notice := d.storeFullNotice(ctx); notice != "" {
		fmt.Fprintln(w, notice)
	}
	printIncidents(w, cluster.MergeIncidents(reports))
	printRisks(w, routes, mergeRisks(reports))
	return err
}

func printRemarks(w io.Writer, routes []routeStatus, reports []cluster.Report) {
	fmt.Fprintln(w)
	for _, r := range routes {
		if r.Hold != nil {
			printLine(w, "%s is %s on %s since %s: %s: %s", r.Route, r.State, r.Hold.On, age(r.Hold.Since), r.Hold.Cause, r.Hold.Detail)
		}
		if r.State == delivery.Halted {
			printLine(w, "  once the cause is gone: router resume %s", r.Route)
		}
		if r.PausedBy != "" {
			printLine(w, "%s was paused by %s", r.Route, r.PausedBy)
		}
	}
	if len(reports) == 0 {
		printLine(w, "No replica is running.")
	}
	for _, r := range reports {
		printLine(w, "replica %s", r.Replica)
		for mistake := range strings.Lines(r.ReloadError) {
			printLine(w, "  reload refused: %s", strings.TrimSuffix(mistake, "\n"))
		}
	}
}

func figure(n *uint64) string {
	if n == nil {
		return "?"
	}
	return fmt.Sprint(*n)
}

func (r *routeStatus) ratings() string {
	var parts []string
	for _, out := range r.Outputs {
		var notes []string
		if out.Unverified {
			notes = append(notes, "unverified")
		}
		if slices.ContainsFunc(r.Risks, func(risk routeRisk) bool { return risk.Part == outputKey(out.Output) }) {
			notes = append(notes, "at risk")
		}
		level := cmp.Or(string(out.Level), "?")
		if len(notes) > 0 {
			level += " (" + strings.Join(notes, ", ") + ")"
		}
		parts = append(parts, out.Output+": "+level)
	}
	return strings.Join(parts, ", ")
}

func sparkline(rates []float64) string {
	bars, top := []rune("▁▂▃▄▅▆▇█"), max(slices.Max(rates), 1)
	line := make([]rune, len(rates))
	for i, rate := range rates {
		line[i] = bars[int(max(rate, 0)/top*float64(len(bars)-1))]
	}
	return string(line)
}
