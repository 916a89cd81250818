// Package httpapi serves one replica's read-only HTTP endpoints: health, readiness, status and metrics.
//
// It may import admin, the supervisor and the packages of engine/ whose types they return.
package httpapi

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/supervisor"
	"wasmrouter/internal/display"
)

// Serve listens on an address, and serves until stop is called.
func Serve(address string, s *supervisor.Supervisor, metrics http.Handler, log *slog.Logger) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { serveReady(w, s) })
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) { serveStatus(w, s) })
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the HTTP server has stopped", "detail", err.Error())
		}
	})
	log.Info("serving HTTP", "listen", listener.Addr().String())
	return func() {
		_ = server.Close() // the process is about to end
		serving.Wait()
	}, nil
}

func serveReady(w http.ResponseWriter, s *supervisor.Supervisor) {
	routes := s.Report().Routes
	var problems []string
	if len(routes) == 0 {
		problems = append(problems, "no route is running")
	}
	for _, route := range routes {
		if route.Refused {
			problems = append(problems, fmt.Sprintf("route %s is %s: refused: %s", route.Route, route.State, display.Escape(route.Hold.Detail)))
		} else if !route.Ready() {
			problems = append(problems, fmt.Sprintf("route %s is %s", route.Route, route.State))
		}
	}
	if len(problems) > 0 {
		http.Error(w, strings.Join(problems, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// serveStatus answers for this replica alone, so that it works while the store is down.
func serveStatus(w http.ResponseWriter, s *supervisor.Supervisor) {
	report := s.Report()
	status := admin.NewStatus(s.Deployment().Plan, []cluster.Report{report}, s.Controls(), s.Counts())
	w.Header().Set("Content-Type", "application/json")
	_ = display.JSONLines(w).Encode(struct { // an error means that the client has gone
		Replica     string               `json:"replica"`
		ReloadError string               `json:"reload_error,omitempty"`
		Routes      []*admin.RouteStatus `json:"routes"`
	}{report.Replica, report.ReloadError, status.Routes})
}
