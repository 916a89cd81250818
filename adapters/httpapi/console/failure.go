package console

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/operation"
)

// failure is an error as a page or the API shows it.
type failure struct {
	Status int    `json:"-"`
	Title  string `json:"-"`
	Detail string `json:"error"`
	// Field names the parameter that has the mistake, if one does.
	Field string `json:"field,omitempty"`
}

func (f *failure) Error() string { return f.Detail }

// IsOutage means that the same request may succeed later.
func (f *failure) IsOutage() bool { return f.Status == http.StatusServiceUnavailable }

var (
	errNoToken    = &failure{Status: http.StatusUnauthorized, Detail: "send the console's token as Authorization: Bearer TOKEN"}
	errWrongToken = &failure{Status: http.StatusUnauthorized, Field: "token", Detail: "That is not this console's token. Unless it has --token-file, each start makes a new one."}
	errReadOnly   = &failure{Status: http.StatusForbidden, Title: "This console is read-only", Detail: "it was started with --read-only"}
	errNoSuchPath = &failure{Status: http.StatusNotFound, Title: "There is no such page", Detail: "the console has nothing at this path for this method"}
	errBusy       = &failure{Status: http.StatusTooManyRequests, Title: "The console is busy", Detail: "too many searches or live tails are running: stop one, or wait"}
)

func is[T error](err error) bool {
	_, ok := errors.AsType[T](err)
	return ok
}

func classify(err error) *failure {
	if known, ok := errors.AsType[*failure](err); ok {
		return known
	}
	f := &failure{Status: http.StatusInternalServerError, Title: "That did not work", Detail: err.Error()}
	input, isInput := errors.AsType[*admin.InputError](err)
	switch {
	case isInput:
		f.Status, f.Title, f.Field, f.Detail = http.StatusBadRequest, "There is a mistake in the form", strings.ReplaceAll(input.Name, "-", "_"), input.Problem()
	case is[admin.NotFoundError](err):
		f.Status, f.Title = http.StatusNotFound, "Not found"
	case is[*http.MaxBytesError](err):
		f.Status, f.Title = http.StatusRequestEntityTooLarge, "The request is too large"
	case is[admin.UsageError](err):
		f.Status, f.Title = http.StatusBadRequest, "That cannot be done"
	case is[config.FileErrors](err):
		f.Status, f.Title = http.StatusConflict, "The routes file has a mistake"
	case is[*operation.LeasedError](err), is[*operation.FinishedError](err):
		f.Status, f.Title = http.StatusConflict, "The operation cannot run"
	case errors.Is(err, admin.ErrBusy):
		f.Status, f.Title = errBusy.Status, errBusy.Title
	case is[*broker.OutageError](err), errors.Is(err, context.DeadlineExceeded):
		f.Status, f.Title = http.StatusServiceUnavailable, "The store or a broker does not answer"
	}
	return f
}

func isAPI(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/api/") }

var failureTemplate = parsePage("failure")

// fail answers with the error alone.
func (s *Server) fail(w http.ResponseWriter, r *http.Request, err error) {
	f := classify(err)
	if isAPI(r) {
		writeJSON(w, f.Status, f)
		return
	}
	p := page[struct{}]{frame: s.frame(r, noSection, f.Title), Failure: f}
	writeTemplates(w, f.Status, failureTemplate, p, "start", "content", "end")
}
