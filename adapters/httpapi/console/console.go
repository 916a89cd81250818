// Package console serves the web console and its JSON API. Both are thin layers over admin.Service: a handler reads
// its parameters, calls one method, and writes what that returns. guard.go decides who may ask, page.go how a page
// is sent, and each other file has one screen or the API. docs/reference/api.md specifies the API.
//
// It may import admin and the packages of engine/ whose types that returns.
package console

import (
	"context"
	"crypto/tls"
	"embed"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"wasmrouter/engine/admin"
)

const (
	// maxSearches bounds the searches and previews that run at once, and maxTails the live tails.
	maxSearches = 4
	maxTails    = 4
	// writeTimeout is how long a client may take to accept one write.
	writeTimeout = 30 * time.Second
	// shutdownTimeout is how long requests have to end, once they have been cancelled.
	shutdownTimeout = 2 * writeTimeout
)

//go:embed assets templates
var files embed.FS

// Server is a console that is listening.
type Server struct {
	options  Options
	listener net.Listener
	// certificate is nil without TLS.
	certificate *tls.Certificate
	token       string

	service         *admin.Service
	searches, tails *semaphore.Weighted
}

// Serve answers requests until ctx ends. When it returns, no request uses the service any more.
func (s *Server) Serve(ctx context.Context, service *admin.Service, log *slog.Logger) error {
	s.service, s.searches, s.tails = service, semaphore.NewWeighted(maxSearches), semaphore.NewWeighted(maxTails)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := &http.Server{
		Handler: s.guard(s.publicRoutes(), s.routes()), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	stopped := make(chan error, 1)
	context.AfterFunc(ctx, func() {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		stopped <- server.Shutdown(ctx)
	})
	err := server.Serve(s.listener)
	if errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	cancel()
	return errors.Join(err, <-stopped)
}

// publicRoutes are all that a client without the token can reach.
func (s *Server) publicRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /assets/{name}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, files, "assets/"+r.PathValue("name"))
	})
	mux.HandleFunc("GET /login", s.login)
	mux.HandleFunc("POST /login", s.login)
	return mux
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	// An action changes something, or leads to a change.
	action := func(pattern string, handler http.HandlerFunc) {
		if s.options.ReadOnly {
			handler = func(w http.ResponseWriter, r *http.Request) { s.fail(w, r, errReadOnly) }
		}
		mux.HandleFunc(pattern, handler)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { s.fail(w, r, errNoSuchPath) })

	mux.HandleFunc("GET /{$}", s.overviewPage)
	mux.HandleFunc("GET /routes/{route}", s.routePage)
	mux.HandleFunc("GET /routes/{route}/tail", s.tailRows)
	action("POST /routes/{route}/pause", s.pauseForm((*admin.Admin).Pause))
	action("POST /routes/{route}/resume", s.pauseForm((*admin.Admin).Resume))
	mux.HandleFunc("GET /parked", s.parkedPage)
	mux.HandleFunc("GET /parked/{id}", s.messagePage)
	action("GET /parked/{id}/edit", s.editPage)
	action("POST /parked/{id}/edit", s.editPage)
	action("GET /redrive", s.redrivePage)
	action("GET /discard", s.discardPage)
	mux.HandleFunc("GET /operations", s.historyPage)
	mux.HandleFunc("GET /operations/{op}", s.operationPage)
	action("POST /operations", s.startForm)
	action("POST /operations/{op}/resume", s.startForm)
	action("POST /operations/{op}/cancel", s.cancelForm)

	mux.HandleFunc("GET /api/status", answer(s, s.apiStatus))
	mux.HandleFunc("GET /api/routes/{route}", answer(s, s.apiRoute))
	mux.HandleFunc("GET /api/routes/{route}/tail", s.apiTail)
	action("POST /api/routes/{route}/pause", answer(s, s.apiPause((*admin.Admin).Pause)))
	action("POST /api/routes/{route}/resume", answer(s, s.apiPause((*admin.Admin).Resume)))
	mux.HandleFunc("GET /api/causes", answer(s, s.apiCauses))
	mux.HandleFunc("GET /api/parked", answer(s, s.apiParked))
	mux.HandleFunc("GET /api/parked/{id}", answer(s, s.apiRecord))
	mux.HandleFunc("GET /api/parked/{id}/body", s.apiBody)
	action("POST /api/previews", answer(s, s.apiPreview))
	mux.HandleFunc("GET /api/operations", answer(s, s.apiOperations))
	mux.HandleFunc("GET /api/operations/{op}", answer(s, s.apiOperation))
	action("POST /api/operations", answer(s, s.apiStart))
	action("POST /api/operations/{op}/resume", answer(s, s.apiStart))
	action("POST /api/operations/{op}/cancel", answer(s, s.apiCancel))
	return mux
}

// limited calls fn unless the limit on such calls has been reached.
func limited[T any](slots *semaphore.Weighted, fn func() (T, error)) (result T, err error) {
	if !slots.TryAcquire(1) {
		return result, errBusy
	}
	defer slots.Release(1)
	return fn()
}
