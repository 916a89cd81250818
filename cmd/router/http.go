package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"wasmrouter/engine/cluster"
)

// serveHTTP starts the read-only endpoints.
func (s *supervisor) serveHTTP(address string) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", s.serveReady)
	mux.HandleFunc("GET /status", s.serveStatus)
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("the HTTP server has stopped", "detail", err.Error())
		}
	})
	s.log.Info("serving HTTP", "listen", listener.Addr().String())
	return func() {
		_ = server.Close() // the process is about to end
		serving.Wait()
	}, nil
}

func (s *supervisor) serveReady(w http.ResponseWriter, _ *http.Request) {
	text, routes := "", s.report().Routes
	for _, route := range routes {
		if !route.Ready() {
			text += fmt.Sprintf("route %s is %s\n", route.Route, route.State)
		}
	}
	switch {
	case len(routes) == 0:
		http.Error(w, "no route is running", http.StatusServiceUnavailable)
	case text != "":
		http.Error(w, text[:len(text)-1], http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ok")
	}
}

func (s *supervisor) serveStatus(w http.ResponseWriter, r *http.Request) {
	report, d := s.report(), s.current()
	s.mu.Lock()
	controls := s.controls
	s.mu.Unlock()
	if controls == nil {
		controls = new(cluster.Controls)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = jsonLines(w).Encode(struct { // an error means that the client has gone
		Replica     string        `json:"replica"`
		ReloadError string        `json:"reload_error,omitempty"`
		Routes      []routeStatus `json:"routes"`
	}{report.Replica, report.ReloadError, d.merge([]cluster.Report{report}, controls, s.gauges.read(context.WithoutCancel(r.Context()), d))})
}
