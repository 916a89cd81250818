package admin

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

// Filter has the selectors that apply to parked messages and to a stream alike, as the operator wrote them.
type Filter struct {
	// Since and Until are times, or durations before now.
	Since, Until string
	// Where is a condition, as in `when`.
	Where string
	// All is how an operation is asked for with no other selector.
	All bool
}

// Selectors pick parked messages. Each that is set narrows the selection.
type Selectors struct {
	Route, Reason string
	IDs           []uint64
	// Cause is the id of a cause, and MessageID the message's own id.
	Cause, MessageID string
	// After leaves out the records up to that id. The last id of one page is the After of the next.
	After uint64
	// UpTo leaves out the records with a higher id, and so all that are parked later.
	UpTo uint64
	Filter
}

func (f Filter) period() (since, until time.Time, err error) {
	now := time.Now()
	since, err = parseTime("since", f.Since, now)
	if err == nil {
		until, err = parseTime("until", f.Until, now)
	}
	if err == nil && !until.IsZero() && !since.Before(until) {
		err = Usagef("--since is not before --until, so nothing could be selected")
	}
	return since, until, err
}

// parseTime reads a time, local unless it has a zone, or a duration before now.
func parseTime(name, text string, now time.Time) (time.Time, error) {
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
	return time.Time{}, InvalidInput(name, " %q is not a time: write 2h, 3d, 2026-01-31, '2026-01-31 14:00' or 2026-01-31T14:00:00Z", text)
}

// compileWhere returns nil for no condition. A message for which the condition fails is passed to onFailure, and is not selected.
func compileWhere(where string, onFailure func(*message.Message, error)) (func(*message.Message) bool, error) {
	if where == "" {
		return nil, nil
	}
	condition, err := expr.CompileCondition(where)
	if err != nil {
		return nil, InvalidInput("where", ": %w", err)
	}
	return func(m *message.Message) bool {
		holds, err := condition.Matches(expr.NewInput(m, nil))
		if err != nil {
			onFailure(m, err)
		}
		return holds && err == nil
	}, nil
}

// arguments are selectors written as flags in one fixed way. The journal keeps them, so that two requests can be compared.
type arguments []string

func (a *arguments) add(flag, value string) {
	if value != "" {
		*a = append(*a, flag, broker.ShellWord(value))
	}
}

func (a *arguments) addNumber(flag string, n uint64) {
	if n > 0 {
		a.add(flag, strconv.FormatUint(n, 10))
	}
}

func (a arguments) String() string { return strings.Join(a, " ") }

func (s Selectors) sortedIDs() []uint64 { return slices.Compact(slices.Sorted(slices.Values(s.IDs))) }

// fixedAt returns selectors that keep to what s meant for a selection that has been counted.
func (s Selectors) fixedAt(counted *parking.Selection) Selectors {
	if len(s.IDs) == 0 {
		s.UpTo = counted.Span.Through
	}
	if s.Since != "" {
		s.Since = counted.Since.Format(time.RFC3339Nano)
	}
	if s.Until != "" {
		s.Until = counted.Until.Format(time.RFC3339Nano)
	}
	return s
}

// Flags writes the selectors as a command takes them, quoted for a shell.
func (s Selectors) Flags() string { return s.arguments().String() }

// arguments is empty if nothing is selected.
func (s Selectors) arguments() arguments {
	var a arguments
	a.add("--route", s.Route)
	a.add("--reason", s.Reason)
	a.add("--cause", s.Cause)
	a.add("--message-id", s.MessageID)
	a.add("--since", s.Since)
	a.add("--until", s.Until)
	for _, id := range s.sortedIDs() {
		a.add("--id", strconv.FormatUint(id, 10))
	}
	a.addNumber("--after", s.After)
	a.addNumber("--up-to", s.UpTo)
	a.add("--where", s.Where)
	if s.All && len(a) == 0 {
		a = arguments{"--all"}
	}
	return a
}

// selection checks the selectors against the file and the store.
func (a *Admin) selection(ctx context.Context, s Selectors) (parking.Selection, error) {
	since, until, err := s.period()
	sel := parking.Selection{
		Kind: store.Kind{Route: s.Route, Reason: message.Reason(s.Reason)}, Since: since, Until: until,
		IDs: s.sortedIDs(), After: s.After, UpTo: s.UpTo, MessageID: s.MessageID, Cause: s.Cause, Where: s.Where, Observer: a.Progress,
	}
	if err != nil {
		return sel, err
	}
	if s.Cause != "" && !parking.IsCauseID(s.Cause) {
		return sel, InvalidInput("cause", " %q is not the id of a cause: copy one from the CAUSE column of router parked", s.Cause)
	}
	if !parking.FitsSummary(s.MessageID) {
		return sel, InvalidInput("message-id", " takes UTF-8 of less than 1 KiB: for another id, use --where with a condition on id")
	}
	if s.Reason != "" && !slices.Contains(message.ReasonNames(), s.Reason) {
		return sel, Usagef("there is no reason %q: use one of %s", s.Reason, strings.Join(message.ReasonNames(), ", "))
	}
	if s.Where != "" {
		if _, err := expr.CompileParkedCondition(s.Where); err != nil {
			return sel, InvalidInput("where", ": %w", err)
		}
	}
	for _, id := range sel.IDs {
		_, err := a.Deployment.Store.Get(ctx, id)
		if errors.Is(err, store.ErrNotFound) || id == 0 {
			return sel, UsageError{notParked(id)}
		}
		if err != nil {
			return sel, err
		}
	}
	return sel, a.checkParkedRoute(ctx, s.Route)
}

// checkParkedRoute also accepts a route that has left the file but still has parked messages.
func (a *Admin) checkParkedRoute(ctx context.Context, name string) error {
	_, notInFile := a.findRoute(name)
	if name == "" || notInFile == nil {
		return nil
	}
	groups, _, err := a.Deployment.Store.Count(ctx, store.Kind{})
	if err != nil || slices.ContainsFunc(groups, func(g store.Group) bool { return g.Route == name }) {
		return err
	}
	return notInFile
}
