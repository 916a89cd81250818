package console

import (
	"context"
	"net/http"
	"time"

	"wasmrouter/engine/admin"
)

var routeTemplate = parsePage("route")

type routeData struct {
	Flow     flow
	Totals   totals
	Problems []admin.Problem
	Charts   []chart
}

func (s *Server) routePage(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("route")
	f := s.frame(r, overviewSection, name)
	f.Refresh = liveRefresh
	servePage(w, r, routeTemplate, f, func(ctx context.Context, _ *admin.Activity) (data routeData, err error) {
		overview, err := s.service.Overview(ctx)
		if err != nil {
			return data, err
		}
		status, problems, err := overview.Route(name)
		if err != nil {
			return data, err
		}
		latency := "Confirm latency"
		if status.Requests != nil {
			latency = "Time to answer"
		}
		samples := s.service.History(name)
		return routeData{
			Flow: newGraph(overview).flow(status), Totals: totalsOf(status), Problems: problems,
			Charts: []chart{
				newChart("Rate", samples, formatRate, func(s admin.Sample) (float64, bool) { return s.Rate, true }),
				newChart(latency, samples, func(v float64) string { return formatDuration(time.Duration(v)) },
					func(s admin.Sample) (float64, bool) { return float64(s.Latency), s.Latency > 0 }),
			},
		}, nil
	})
}

// pauseMethod is Admin.Pause or Admin.Resume.
type pauseMethod func(*admin.Admin, context.Context, string) (admin.Acks, error)

func (s *Server) pauseForm(method pauseMethod) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, err := s.apiPause(method)(r); err != nil {
			s.fail(w, r, err)
			return
		}
		http.Redirect(w, r, routeLink(r.PathValue("route")), http.StatusSeeOther)
	}
}
