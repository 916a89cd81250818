package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

// period is the two flags that select by time.
type period struct {
	Since string `placeholder:"TIME" group:"Selectors" help:"From this time on: 2h, 3d, 2026-01-31, '2026-01-31 14:00' or RFC 3339."`
	Until string `placeholder:"TIME" group:"Selectors" help:"Before this time."`
}

func (p period) times() (since, until time.Time, err error) {
	now := time.Now()
	if since, err = parseTime("--since", p.Since, now); err == nil {
		until, err = parseTime("--until", p.Until, now)
	}
	if err == nil && !until.IsZero() && !since.Before(until) {
		err = usagef("--since is not before --until, so nothing could be selected")
	}
	return since, until, err
}

// parseTime reads a time, local unless it has a zone, or a duration before now.
func parseTime(flag, text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago).UTC(), nil
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return now.AddDate(0, 0, -int(days)).UTC(), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return t.UTC(), nil
		}
	}
	return time.Time{}, usagef("%s %q is not a time: write 2h, 3d, 2026-01-31, '2026-01-31 14:00' or 2026-01-31T14:00:00Z", flag, text)
}

// selectors pick parked messages.
type selectors struct {
	Route  string `placeholder:"NAME" group:"Selectors" help:"Those of this route."`
	Reason string `placeholder:"REASON" group:"Selectors" help:"Those parked for this reason."`
	period
	ID    []uint64 `name:"id" placeholder:"ID" group:"Selectors" help:"Those with these ids."`
	Where string   `placeholder:"EXPR" group:"Selectors" help:"Those for which a condition holds, such as 'body.amount > 100'."`
	All   bool     `group:"Selectors" help:"All of them."`
}

// positive is a flag that narrows a selection. A typed 0 is refused, lest it be taken for no limit.
type positive uint64

func (p *positive) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 10, 64)
	if err != nil || n == 0 {
		return fmt.Errorf("%q is not a whole number above zero", text)
	}
	*p = positive(n)
	return nil
}

// argument is empty if the flag was not given.
func (p *positive) argument() string {
	if *p == 0 {
		return ""
	}
	return strconv.FormatUint(uint64(*p), 10)
}

// arguments writes flags in one fixed way, so that two commands can be compared.
type arguments []string

func (a *arguments) add(flag, value string) {
	if value != "" {
		*a = append(*a, flag, broker.ShellWord(value))
	}
}

func (a arguments) String() string { return strings.Join(a, " ") }

func (s *selectors) ids() []uint64 { return slices.Compact(slices.Sorted(slices.Values(s.ID))) }

// arguments is empty if nothing is selected.
func (s *selectors) arguments() arguments {
	var a arguments
	a.add("--route", s.Route)
	a.add("--reason", s.Reason)
	a.add("--since", s.Since)
	a.add("--until", s.Until)
	for _, id := range s.ids() {
		a = append(a, "--id", strconv.FormatUint(id, 10))
	}
	a.add("--where", s.Where)
	if s.All && len(a) == 0 {
		a = arguments{"--all"}
	}
	return a
}

// selection checks the selectors against the file and the store.
func (s *selectors) selection(ctx context.Context, d *deployment) (parking.Selection, error) {
	sel := parking.Selection{Kind: store.Kind{Route: s.Route, Reason: message.Reason(s.Reason)}, IDs: s.ids(), Where: s.Where}
	var err error
	if sel.Since, sel.Until, err = s.times(); err != nil {
		return sel, err
	}
	if s.Reason != "" && !slices.Contains(message.ReasonNames(), s.Reason) {
		return sel, usagef("there is no reason %q: use one of %s", s.Reason, strings.Join(message.ReasonNames(), ", "))
	}
	if s.Where != "" {
		if _, err := expr.CompileCondition(s.Where); err != nil {
			return sel, usagef("--where: %w", err)
		}
	}
	for _, id := range sel.IDs {
		if _, err := d.store.Get(ctx, id); errors.Is(err, store.ErrNotFound) || id == 0 {
			return sel, usagef("no message is parked with id %d: see router parked list", id)
		} else if err != nil {
			return sel, err
		}
	}
	if s.Route == "" {
		return sel, nil
	}
	// A route that has left the file may still have parked messages.
	_, unknown := d.findRoute(s.Route)
	if unknown == nil {
		return sel, nil
	}
	groups, _, err := d.store.Count(ctx, store.Kind{})
	if err != nil || slices.ContainsFunc(groups, func(g store.Group) bool { return g.Route == s.Route }) {
		return sel, err
	}
	return sel, unknown
}

func (d *deployment) findRoute(name string) (*config.Route, error) {
	var names []string
	for _, route := range d.plan.Routes {
		if route.Rules.Name == name {
			return route, nil
		}
		names = append(names, route.Rules.Name)
	}
	return nil, usagef("%s has no route %q%s", d.plan.Path, name, config.Suggest(name, names))
}

func age(t time.Time) string {
	switch d := max(time.Since(t), 0); {
	case d < time.Minute:
		return fmt.Sprintf("%ds ago", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm ago", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh ago", d/time.Hour)
	default:
		return fmt.Sprintf("%dd ago", d/(24*time.Hour))
	}
}
