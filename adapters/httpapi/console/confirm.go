package console

import (
	"context"
	"html/template"
	"net/http"
	"net/url"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/operation"
)

var (
	redriveTemplate = parsePage("redrive")
	discardTemplate = parsePage("discard")
)

// confirmation is a preview, with the form that carries it out.
type confirmation struct {
	*admin.Preview
	// Flags are the selectors as they were asked for.
	Flags string
	// Fixed are the form's hidden fields. They name the operation, so that the form starts it once however often it is sent.
	Fixed url.Values
}

func (s *Server) confirm(ctx context.Context, request admin.Request, activity *admin.Activity) (*confirmation, error) {
	preview, err := limited(s.searches, func() (*admin.Preview, error) { return s.service.Preview(ctx, request, activity) })
	if err != nil {
		return nil, err
	}
	fixed, changes := selectorValues(preview.Selectors), request.Changes
	fixed["verb"], fixed["op"] = []string{string(request.Verb)}, []string{admin.NewOperationID(request.Verb)}
	fixed.Set("store_created", preview.StoreCreated.Format(time.RFC3339Nano))
	fixed["set"], fixed["remove"] = changes.Set, changes.Remove
	fixed["transform"], fixed["to"], fixed["through"] = []string{changes.Transform}, []string{changes.To}, []string{changes.Through}
	if request.Verb == operation.Edit {
		fixed["body"], fixed["indented"] = []string{string(request.Body)}, []string{"true"}
	}
	return &confirmation{Preview: preview, Flags: request.Selectors.Flags(), Fixed: fixed}, nil
}

// Selection has the selectors among the page's parameters, for a form that keeps them.
func (f frame) Selection() url.Values {
	values := url.Values{}
	for _, name := range selectorNames {
		values[name] = f.Form[name]
	}
	return values
}

func (s *Server) redrivePage(w http.ResponseWriter, r *http.Request) {
	s.confirmPage(w, r, redriveTemplate, operation.Redrive, "Redrive")
}

func (s *Server) discardPage(w http.ResponseWriter, r *http.Request) {
	s.confirmPage(w, r, discardTemplate, operation.Purge, "Discard")
}

func (s *Server) confirmPage(w http.ResponseWriter, r *http.Request, t *template.Template, verb operation.Verb, title string) {
	f, p := s.frame(r, parkedSection, title), formParams(r)
	f.Stoppable = true
	asked := p.request()
	servePage(w, r, t, f, func(ctx context.Context, activity *admin.Activity) (*confirmation, error) {
		switch {
		case p.err != nil:
			return nil, p.err
		case asked.Selectors.Flags() == "":
			return nil, admin.Usagef("no message is selected: go back, and tick at least one")
		}
		return s.confirm(ctx, admin.Request{Verb: verb, Selectors: asked.Selectors, Changes: asked.Changes}, activity)
	})
}
