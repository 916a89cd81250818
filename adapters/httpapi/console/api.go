package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/parking"
	"wasmrouter/internal/display"
)

const (
	defaultRecords = 100
	maxRecords     = 1000
	defaultCauses  = 20
)

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = display.JSONLines(w).Encode(value) // an error means that the client has gone
}

// answer returns a handler that writes what call returns.
func answer[T any](s *Server, call func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := call(r)
		if err != nil {
			s.fail(w, r, err)
			return
		}
		writeJSON(w, http.StatusOK, value)
	}
}

type statusAnswer struct {
	At       time.Time            `json:"at"`
	Replicas []string             `json:"replicas"`
	Problems []admin.Problem      `json:"problems"`
	Routes   []*admin.RouteStatus `json:"routes"`
}

func (s *Server) apiStatus(r *http.Request) (statusAnswer, error) {
	overview, err := s.service.Overview(r.Context())
	if err != nil {
		return statusAnswer{}, err
	}
	status := statusAnswer{At: overview.At.UTC(), Replicas: []string{}, Problems: overview.Problems, Routes: overview.Routes}
	for _, replica := range overview.Replicas {
		status.Replicas = append(status.Replicas, replica.Replica)
	}
	return status, nil
}

type routeAnswer struct {
	*admin.RouteStatus
	Shape    admin.Shape     `json:"shape,omitzero"`
	Problems []admin.Problem `json:"problems"`
	History  []admin.Sample  `json:"history"`
}

func (s *Server) apiRoute(r *http.Request) (route routeAnswer, err error) {
	name := r.PathValue("route")
	overview, err := s.service.Overview(r.Context())
	if err != nil {
		return route, err
	}
	route.RouteStatus, route.Problems, err = overview.Route(name)
	route.Shape, route.History = newGraph(overview).shapes[name], s.service.History(name)
	return route, err
}

type pauseAnswer struct {
	Replicas int `json:"replicas"`
}

func (s *Server) apiPause(method pauseMethod) func(*http.Request) (pauseAnswer, error) {
	return func(r *http.Request) (pauseAnswer, error) {
		acks, err := method(s.service.Admin(new(admin.Activity)), r.Context(), r.PathValue("route"))
		return pauseAnswer{acks.Applied}, err
	}
}

type causesAnswer struct {
	Groups []parking.CauseGroup `json:"groups"`
	admin.ActivityState
}

func (s *Server) apiCauses(r *http.Request) (causesAnswer, error) {
	p := apiParams(r, slices.Concat(selectorNames, []string{"limit", "exact"})...)
	selectors, limit := p.selectors(), min(cmp.Or(p.number("limit"), defaultCauses), parking.MaxGroups)
	if p.err != nil {
		return causesAnswer{}, p.err
	}
	return limited(s.searches, func() (causesAnswer, error) {
		var activity admin.Activity
		groups, err := s.service.Admin(&activity).CountParked(r.Context(), selectors, p.Get("exact") == "true", int(limit))
		return causesAnswer{append([]parking.CauseGroup{}, groups...), activity.State()}, err
	})
}

type parkedAnswer struct {
	recordPage
	admin.ActivityState
}

func (s *Server) apiParked(r *http.Request) (parkedAnswer, error) {
	p := apiParams(r, slices.Concat(selectorNames, []string{"limit"})...)
	selectors, limit := p.selectors(), cmp.Or(p.number("limit"), defaultRecords)
	if limit > maxRecords {
		p.reject("limit", " is at most %d: for more, follow next_after", maxRecords)
	}
	if p.err != nil {
		return parkedAnswer{}, p.err
	}
	var activity admin.Activity
	page, err := s.listRecords(r.Context(), selectors, limit, &activity)
	return parkedAnswer{page, activity.State()}, err
}

func (s *Server) apiRecord(r *http.Request) (admin.ExportedRecord, error) {
	record, err := s.record(r)
	if err != nil {
		return admin.ExportedRecord{}, err
	}
	return admin.Export(record), nil
}

// apiBody sends the bytes as a download, so that no browser takes them for a page.
func (s *Server) apiBody(w http.ResponseWriter, r *http.Request) {
	record, err := s.record(r)
	if err != nil {
		s.fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="parked-%d.bin"`, record.ID))
	for part := range slices.Chunk(record.Message.Body, maxShownBytes) {
		if _, err := w.Write(part); err != nil {
			return
		}
	}
}

type previewAnswer struct {
	*admin.Preview
	// UpTo is the selector that keeps an operation to the messages that were counted.
	UpTo uint64 `json:"up_to,omitempty"`
	admin.ActivityState
}

func (s *Server) apiPreview(r *http.Request) (previewAnswer, error) {
	p := apiParams(r, requestNames...)
	request := p.startRequest(r)
	if p.err != nil {
		return previewAnswer{}, p.err
	}
	var activity admin.Activity
	preview, err := limited(s.searches, func() (*admin.Preview, error) { return s.service.Preview(r.Context(), request, &activity) })
	if err != nil {
		return previewAnswer{}, err
	}
	return previewAnswer{preview, preview.Selectors.UpTo, activity.State()}, nil
}

func (s *Server) apiOperations(r *http.Request) (journal, error) { return s.readJournal(r.Context()) }

func (s *Server) apiOperation(r *http.Request) (*admin.OperationView, error) {
	return s.service.Operation(r.Context(), r.PathValue("op"))
}

func (s *Server) apiStart(r *http.Request) (*admin.OperationView, error) {
	allowed := requestNames
	if r.PathValue("op") != "" {
		allowed = resumeNames
	}
	p := apiParams(r, allowed...)
	request := p.startRequest(r)
	if p.err != nil {
		return nil, p.err
	}
	id, err := s.service.Start(r.Context(), request)
	if err != nil {
		return nil, err
	}
	return s.service.Operation(r.Context(), id)
}

func (s *Server) apiCancel(r *http.Request) (*admin.OperationView, error) {
	if err := s.service.Cancel(r.Context(), r.PathValue("op")); err != nil {
		return nil, err
	}
	return s.apiOperation(r)
}
