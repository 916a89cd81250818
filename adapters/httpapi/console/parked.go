package console

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/parking"
)

const (
	recordsPerPage = 50
	maxCauseRows   = 30
	// causesRefresh is the frame.Refresh of a page with causes, which cost more to count than rates.
	causesRefresh = 5000
)

var parkedTemplate = parsePage("parked")

type parkedData struct {
	recordPage
	// Causes is nil in a search.
	Causes *causeTable
	// Redrive and Discard are the links for all that is selected, on any page.
	Redrive, Discard string
}

// recordPage is one page of a list of parked messages.
type recordPage struct {
	Records []parking.Summary `json:"records"`
	// NextAfter is the parameter "after" of the next page, or 0 if there is none.
	NextAfter uint64 `json:"next_after,omitempty"`
}

func (s *Server) listRecords(ctx context.Context, selectors admin.Selectors, limit uint64, activity *admin.Activity) (recordPage, error) {
	list := func() (recordPage, error) {
		page := recordPage{Records: []parking.Summary{}}
		more, err := s.service.Admin(activity).EachParked(ctx, selectors, parking.SummaryOnly, limit, func(r *parking.Record) error {
			page.Records = append(page.Records, r.Summary)
			return nil
		})
		if more {
			page.NextAfter = page.Records[len(page.Records)-1].ID
		}
		if is[admin.SkippedError](err) {
			err = nil // the activity counts them
		}
		return page, err
	}
	if isSearch(selectors) {
		return limited(s.searches, list)
	}
	return list()
}

// isSearch reports whether the selectors ask for more than a page of a route and a reason.
func isSearch(s admin.Selectors) bool {
	s.Route, s.Reason, s.After, s.All = "", "", 0, false
	return s.Flags() != ""
}

func (s *Server) parkedPage(w http.ResponseWriter, r *http.Request) {
	f, p := s.frame(r, parkedSection, "Parked messages"), formParams(r)
	selectors := p.selectors()
	f.Stoppable = isSearch(selectors)
	hasCauses := !isSearch(selectors) && selectors.After == 0
	if hasCauses {
		f.Refresh = causesRefresh
	}
	servePage(w, r, parkedTemplate, f, func(ctx context.Context, activity *admin.Activity) (data parkedData, err error) {
		if p.err != nil {
			return data, p.err
		}
		var causes sync.WaitGroup
		if hasCauses {
			causes.Go(func() { data.Causes = s.causeTable(ctx, selectors) })
		}
		records, err := s.listRecords(ctx, selectors, recordsPerPage, activity)
		causes.Wait()
		everyPage := selectors
		everyPage.After = 0
		data.recordPage, data.Redrive, data.Discard = records, link("/redrive", selectorValues(everyPage)), link("/discard", selectorValues(everyPage))
		return data, err
	})
}

// causeTable has the commonest causes of the selected routes and reasons.
type causeTable struct {
	Rows []causeRow
	// Total counts the messages, and Others those that have none of these causes.
	Total, Others uint64
	Estimated     bool
	At            time.Time
	Failure       *failure
}

type causeRow struct {
	parking.CauseCount
	Group *parking.CauseGroup
}

// Link is to a page for the messages with this cause. The route and the reason spare it reading the others.
func (c causeRow) Link(path string) string {
	return link(path, url.Values{"route": {c.Group.Route}, "reason": {string(c.Group.Reason)}, "cause": {c.ID}})
}

func (s *Server) causeTable(ctx context.Context, selectors admin.Selectors) *causeTable {
	groups, at, err := s.service.Causes(ctx)
	table := &causeTable{At: at}
	if err != nil {
		table.Failure = classify(err)
	}
	for i, g := range groups {
		if cmp.Or(selectors.Route, g.Route) != g.Route || cmp.Or(selectors.Reason, string(g.Reason)) != string(g.Reason) {
			continue
		}
		table.Total, table.Estimated = table.Total+g.Count, table.Estimated || g.EstimatedFrom > 0
		for _, cause := range g.Causes {
			table.Rows = append(table.Rows, causeRow{cause, &groups[i]})
		}
	}
	slices.SortStableFunc(table.Rows, func(a, b causeRow) int { return cmp.Compare(b.Count, a.Count) })
	table.Rows, table.Others = table.Rows[:min(len(table.Rows), maxCauseRows)], table.Total
	for _, row := range table.Rows {
		table.Others -= min(row.Count, table.Others)
	}
	return table
}
