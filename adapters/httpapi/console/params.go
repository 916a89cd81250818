package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/operation"
)

// The names of parameters. They are those of the commands' flags, with _ for -.
var (
	selectorNames = []string{"route", "reason", "cause", "message_id", "since", "until", "id", "after", "up_to", "where", "all"}
	changeNames   = []string{"set", "remove", "transform", "to", "through"}
	resumeNames   = []string{"rate", "note"}
	requestNames  = slices.Concat(selectorNames, changeNames, resumeNames, []string{"verb", "op", "limit", "body", "store_created"})
	// listNames may be given several times.
	listNames = []string{"id", "set", "remove"}
)

// params are the parameters of a request. Reading one keeps the first mistake in err, which the caller checks at the end.
type params struct {
	url.Values
	err error
}

// formParams reads a query or a form. Call it once for a request: net/http reports a parameter that it has had to drop only the first time.
func formParams(r *http.Request) *params {
	err := r.ParseForm()
	if err != nil {
		err = admin.Usagef("the form cannot be read: %w", err)
	}
	return &params{Values: filledIn(r.Form), err: err}
}

// filledIn reads fields as a browser sends them: an empty one is not given, and a list has an item on each line.
func filledIn(fields url.Values) url.Values {
	filled := url.Values{}
	for name, values := range fields {
		if slices.Contains(listNames, name) {
			values = strings.Split(strings.Join(values, "\n"), "\n")
		}
		for _, value := range values {
			if name != "body" {
				value = strings.TrimSpace(value)
			}
			if value != "" {
				filled.Add(name, value)
			}
		}
	}
	return filled
}

// apiParams reads the query of a GET, or the JSON object of a POST. It refuses a name that is not allowed and
// a value that is empty or null, because leaving out a selector would make a purge take more than was meant.
func apiParams(r *http.Request, allowed ...string) *params {
	p := &params{Values: url.Values{}}
	switch {
	case r.Method != http.MethodPost:
		p.Values, p.err = url.ParseQuery(r.URL.RawQuery)
	case r.URL.RawQuery != "":
		p.err = errors.New("a POST takes them as a JSON object, and not in the query")
	default:
		p.err = decodeObject(r.Body, p.Values)
	}
	if p.err != nil {
		p.err = admin.Usagef("the parameters cannot be read: %w", p.err)
	}
	for name, values := range p.Values {
		switch {
		case !slices.Contains(allowed, name):
			p.reject(name, " is not a parameter here: there are %q", allowed)
		case len(values) == 0 || slices.Contains(values, ""):
			p.reject(name, " is empty: give it a value, or leave it out")
		case len(values) > 1 && !slices.Contains(listNames, name):
			p.reject(name, " takes one value")
		}
	}
	return p
}

// decodeObject writes each member's values as a query would have them. An empty body has no members.
func decodeObject(body io.Reader, into url.Values) error {
	data, err := io.ReadAll(body)
	if err != nil || len(data) == 0 {
		return err
	}
	var members map[string]json.RawMessage
	if err := json.Unmarshal(data, &members); err != nil {
		return err
	}
	for name, member := range members {
		var items []json.RawMessage
		if json.Unmarshal(member, &items) != nil {
			items = []json.RawMessage{member}
		} else if items != nil && !slices.Contains(listNames, name) {
			return fmt.Errorf("%q takes one value, and not a list", name)
		}
		into[name] = make([]string, len(items))
		for i, item := range items {
			if json.Unmarshal(item, &into[name][i]) != nil {
				into[name][i] = string(item)
			}
		}
	}
	return nil
}

func (p *params) reject(name, format string, args ...any) {
	if p.err == nil {
		p.err = admin.InvalidInput(name, format, args...)
	}
}

func (p *params) parseNumber(name, text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil || n == 0 && name != "after" {
		p.reject(name, " %q is not a whole number above zero", text)
	}
	return n
}

// number is 0 if it is not given.
func (p *params) number(name string) uint64 {
	if !p.Has(name) {
		return 0
	}
	return p.parseNumber(name, p.Get(name))
}

func (p *params) selectors() admin.Selectors {
	s := admin.Selectors{
		Route: p.Get("route"), Reason: p.Get("reason"), Cause: p.Get("cause"), MessageID: p.Get("message_id"), After: p.number("after"), UpTo: p.number("up_to"),
		Filter: admin.Filter{Since: p.Get("since"), Until: p.Get("until"), Where: p.Get("where"), All: p.Get("all") == "true"},
	}
	for _, id := range p.Values["id"] {
		s.IDs = append(s.IDs, p.parseNumber("id", id))
	}
	return s
}

// selectorValues is the reverse of params.selectors.
func selectorValues(s admin.Selectors) url.Values {
	values := url.Values{}
	add := func(name, text string) {
		if text != "" {
			values.Add(name, text)
		}
	}
	addNumber := func(name string, n uint64) {
		if n > 0 {
			values.Add(name, strconv.FormatUint(n, 10))
		}
	}
	add("route", s.Route)
	add("reason", s.Reason)
	add("cause", s.Cause)
	add("message_id", s.MessageID)
	add("since", s.Since)
	add("until", s.Until)
	add("where", s.Where)
	addNumber("after", s.After)
	addNumber("up_to", s.UpTo)
	for _, id := range s.IDs {
		addNumber("id", id)
	}
	if len(values) == 0 {
		add("all", "true")
	}
	return values
}

func (p *params) request() admin.Request {
	r := admin.Request{
		Verb: operation.Verb(p.Get("verb")), Selectors: p.selectors(), Indented: p.Has("indented"),
		Changes: admin.Changes{Set: p.Values["set"], Remove: p.Values["remove"], Transform: p.Get("transform"), Way: admin.Way{To: p.Get("to"), Through: p.Get("through")}},
		Options: admin.OperationOptions{ID: p.Get("op"), Limit: p.number("limit"), Note: p.Get("note")},
	}
	if p.Has("body") {
		r.Body = []byte(p.Get("body"))
	}
	if p.Has("store_created") {
		var err error
		r.StoreCreated, err = time.Parse(time.RFC3339, p.Get("store_created"))
		if err != nil {
			p.reject("store_created", " %q is not the time that a preview gave", p.Get("store_created"))
		}
	}
	if p.Has("rate") {
		var err error
		r.Options.Rate, err = strconv.ParseFloat(p.Get("rate"), 64)
		if err != nil || !(r.Options.Rate > 0) {
			p.reject("rate", " %q is not a number of messages a second, above zero", p.Get("rate"))
		}
	}
	return r
}

// startRequest is that of POST /operations, or of POST /operations/{op}/resume.
func (p *params) startRequest(r *http.Request) admin.Request {
	request := p.request()
	if id := r.PathValue("op"); id != "" {
		return admin.Request{Options: admin.OperationOptions{ID: id, Rate: request.Options.Rate, Note: request.Options.Note}}
	}
	if request.Verb == "" {
		p.reject("verb", " is missing: use redrive, purge or edit")
	}
	return request
}

// recordID is the id in a request's path.
func recordID(r *http.Request) (uint64, error) {
	id, err := strconv.ParseUint(r.PathValue("id"), 10, 64)
	if err != nil {
		return 0, errNoSuchPath
	}
	return id, nil
}
