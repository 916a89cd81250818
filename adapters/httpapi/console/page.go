package console

import (
	"context"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/config"
)

const (
	// loadingDelay is how long a page waits for its data before it sends its top part with a note that it is loading.
	loadingDelay     = 200 * time.Millisecond
	progressInterval = 300 * time.Millisecond
)

// section is an entry of the navigation.
type section string

const (
	noSection       section = ""
	overviewSection section = "overview"
	parkedSection   section = "parked"
	historySection  section = "history"
)

// frame is what a page knows before it has read anything.
type frame struct {
	Title    string
	Section  section
	ReadOnly bool
	// Plan is nil for a client that has not shown the token.
	Plan *config.Plan
	URL  *url.URL
	// Form has the values that the page's fields show.
	Form url.Values
	// Refresh is the milliseconds after which the script loads the content again, or 0 for never.
	Refresh int
	// CanReload is false for the answer to a POST, which loading its URL would not repeat.
	CanReload bool
	// Stoppable means that loading can take long, so that the page offers to stop it.
	Stoppable bool
}

// page is what a template gets. Each page's file defines "top", which may not use Data, and "body", which is shown unless there is a Failure.
type page[T any] struct {
	frame
	Data     T
	Failure  *failure
	Activity admin.ActivityState
}

func (s *Server) frame(r *http.Request, in section, title string) frame {
	plan := s.service.Admin(nil).Deployment.Plan
	return frame{Title: title, Section: in, ReadOnly: s.options.ReadOnly, Plan: plan, URL: r.URL, Form: filledIn(r.URL.Query()), CanReload: r.Method == http.MethodGet}
}

// With returns the page's own link with one parameter changed. An empty value removes it.
func (f frame) With(name, value string) string {
	values := maps.Clone(f.Form)
	values.Del("stopped")
	values.Del(name)
	if value != "" {
		values.Set(name, value)
	}
	return link(f.URL.Path, values)
}

func link(path string, values url.Values) string {
	return (&url.URL{Path: path, RawQuery: values.Encode()}).String()
}

// field is one input of a form, with its value and its mistake.
type field struct{ Name, Label, Hint, Value, Mistake string }

// Field is for the template "input" and its like.
func (p page[T]) Field(name, label, hint string) field {
	f := field{Name: name, Label: label, Hint: hint, Value: joinLines(p.Form[name])}
	if p.Failure != nil && p.Failure.Field == name {
		f.Mistake = p.Failure.Detail
	}
	return f
}

func parsePage(name string) *template.Template {
	return template.Must(template.New(name).Funcs(templateFunctions).ParseFS(files, "templates/layout.html", "templates/parts.html", "templates/"+name+".html"))
}

// writeTemplates sends the named templates at once. A status of 0 continues a response.
func writeTemplates[T any](w http.ResponseWriter, status int, t *template.Template, p page[T], names ...string) {
	if status != 0 {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(status)
	}
	for _, name := range names {
		if err := t.ExecuteTemplate(w, name, p); err != nil {
			// Either the client has gone, or the template has a mistake, which must not look like the end of the page.
			template.HTMLEscape(w, []byte("\nThis page is incomplete: "+err.Error()))
			return
		}
	}
	_ = http.NewResponseController(w).Flush() // an error means that the client has gone
}

// servePage sends a page with what load returns. If that is slow, it sends the top of the page, then the progress as it
// comes, and last the content. So waiting needs no script and no state: a browser that leaves the page cancels load.
func servePage[T any](w http.ResponseWriter, r *http.Request, t *template.Template, f frame, load func(context.Context, *admin.Activity) (T, error)) {
	p := page[T]{frame: f}
	if f.Form.Has("stopped") {
		writeTemplates(w, http.StatusOK, t, p, "start", "stopped", "end")
		return
	}
	var activity admin.Activity
	loaded := make(chan page[T])
	go func() {
		data, err := load(r.Context(), &activity)
		whole := page[T]{frame: f, Data: data, Activity: activity.State()}
		if err != nil {
			whole.Failure = classify(err)
		}
		loaded <- whole
	}()
	select {
	case p = <-loaded:
		status := http.StatusOK
		if p.Failure != nil {
			status = p.Failure.Status
		}
		writeTemplates(w, status, t, p, "start", "content", "end")
		return
	case <-time.After(loadingDelay):
	}
	writeTemplates(w, http.StatusOK, t, p, "start", "loading")
	for ticks := time.Tick(progressInterval); ; {
		if now := activity.State(); now.Read != p.Activity.Read {
			p.Activity = now
			writeTemplates(w, 0, t, p, "progress")
		}
		select {
		case p = <-loaded:
			writeTemplates(w, 0, t, p, "loaded", "content", "end")
			return
		case <-ticks:
		}
	}
}

// pager is one page of a list that is in memory.
type pager struct {
	// First and Last count from 1.
	First, Last, Total int
	// Previous and Next are links, or empty.
	Previous, Next string
}

func pageOf[T any](f frame, all []T, size int) ([]T, pager) {
	asked := &params{Values: f.Form}
	number := int(max(min(asked.number("page"), uint64((len(all)+size-1)/size)), 1))
	p := pager{First: (number-1)*size + 1, Last: min(number*size, len(all)), Total: len(all)}
	if number > 1 {
		p.Previous = f.With("page", itoa(number-1))
	}
	if p.Last < p.Total {
		p.Next = f.With("page", itoa(number+1))
	}
	return all[p.First-1 : p.Last], p
}
