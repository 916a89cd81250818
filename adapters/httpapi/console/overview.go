package console

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
)

const (
	routesPerPage = 40
	// firstProblems are always shown, and up to maxProblems on request.
	firstProblems = 6
	maxProblems   = 100
	// liveRefresh is the frame.Refresh of a page that shows rates.
	liveRefresh = 2000
)

var overviewTemplate = parsePage("overview")

type overviewData struct {
	*admin.Overview
	First, More []admin.Problem
	Totals      totals
	Flows       []flow
	Pager       pager
}

// totals are sums over routes. A count is nil if no route has one.
type totals struct {
	Rate                      float64
	Backlog, Retrying, Parked *uint64
}

func totalsOf(routes ...*admin.RouteStatus) (t totals) {
	add := func(sum **uint64, n *uint64) {
		if n != nil {
			*sum = new(*n + *cmp.Or(*sum, new(uint64)))
		}
	}
	for _, r := range routes {
		t.Rate += r.Rate
		add(&t.Backlog, r.Backlog)
		add(&t.Retrying, r.Retrying)
		add(&t.Parked, r.Parked)
	}
	return t
}

func (s *Server) overviewPage(w http.ResponseWriter, r *http.Request) {
	f := s.frame(r, overviewSection, "Overview")
	f.Refresh = liveRefresh
	servePage(w, r, overviewTemplate, f, func(ctx context.Context, _ *admin.Activity) (data overviewData, err error) {
		data.Overview, err = s.service.Overview(ctx)
		if err != nil {
			return data, err
		}
		shown := data.Problems[:min(len(data.Problems), maxProblems)]
		data.First, data.More = shown[:min(len(shown), firstProblems)], shown[min(len(shown), firstProblems):]
		data.Totals = totalsOf(data.Routes...)

		g := newGraph(data.Overview)
		routes := slices.DeleteFunc(slices.Clone(data.Routes), func(r *admin.RouteStatus) bool {
			return !strings.Contains(strings.ToLower(r.Route), strings.ToLower(f.Form.Get("name")))
		})
		slices.SortStableFunc(routes, func(a, b *admin.RouteStatus) int {
			return cmp.Compare(g.severity[b.Route].Urgency(), g.severity[a.Route].Urgency())
		})
		routes, data.Pager = pageOf(f, routes, routesPerPage)
		for _, route := range routes {
			data.Flows = append(data.Flows, g.flow(route))
		}
		return data, nil
	})
}

// graph has what is needed to draw any route of a deployment.
type graph struct {
	shapes map[string]admin.Shape
	// readers has the routes that read each place.
	readers map[admin.Place][]string
	// severity is that of each route's worst problem.
	severity map[string]admin.Severity
}

func newGraph(o *admin.Overview) graph {
	g := graph{shapes: map[string]admin.Shape{}, readers: map[admin.Place][]string{}, severity: map[string]admin.Severity{}}
	for _, route := range o.Plan.All() {
		g.addRoute(route)
	}
	for _, problem := range slices.Backward(o.Problems) {
		g.severity[problem.Route] = problem.Severity
	}
	return g
}

func (g graph) addRoute(route *config.Route) {
	name, shape := route.Rules.Name, admin.ShapeOf(route)
	g.shapes[name], g.readers[shape.Source] = shape, append(g.readers[shape.Source], name)
}

// flow is one route as the graph draws it.
type flow struct {
	*admin.RouteStatus
	// Shape is zero for a route that a replica runs and the console's file does not have.
	Shape    admin.Shape
	Severity admin.Severity
	Branches []branch
}

// branch is one output of a flow.
type branch struct {
	admin.OutputShape
	Report cluster.OutputReport
	AtRisk bool
	OnHold bool
	// Feeds has the routes that read what this output is sent.
	Feeds []string
	// Curve is the SVG path of its line, in a square of 100 that spans all the branches.
	Curve string
}

func (g graph) flow(r *admin.RouteStatus) flow {
	f := flow{RouteStatus: r, Shape: g.shapes[r.Route], Severity: g.severity[r.Route]}
	for i, out := range f.Shape.Outputs {
		y := 100 * (float64(i) + 0.5) / float64(len(f.Shape.Outputs))
		b := branch{
			OutputShape: out, AtRisk: r.OutputAtRisk(out.Name), OnHold: r.Hold != nil && r.Hold.On == out.Name, Feeds: g.readers[out.Place],
			Curve: fmt.Sprintf("M0 50C50 50 50 %.1f 100 %.1f", y, y),
		}
		if at := slices.IndexFunc(r.Outputs, func(report cluster.OutputReport) bool { return report.Output == out.Name }); at >= 0 {
			b.Report = r.Outputs[at]
		}
		f.Branches = append(f.Branches, b)
	}
	return f
}
