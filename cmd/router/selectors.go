package main

import (
	"fmt"
	"reflect"
	"strconv"

	"github.com/alecthomas/kong"

	"wasmrouter/engine/admin"
)

// periodFlags select by time.
type periodFlags struct {
	Since string `placeholder:"TIME" group:"Selectors" help:"From this time on: 2h, 3d, 2026-01-31, '2026-01-31 14:00' or RFC 3339."`
	Until string `placeholder:"TIME" group:"Selectors" help:"Before this time."`
}

// Validate is called by the parser for every command that has selectors, since each embeds periodFlags.
func (periodFlags) Validate(line *kong.Context) error { return refuseEmptyFlags(line) }

// refuseEmptyFlags refuses a selector or a change whose value is empty, as it is if a script's variable is not set.
// It would count as not given, and a purge would then take more than was meant.
func refuseEmptyFlags(line *kong.Context) error {
	for _, given := range line.Path {
		flag := given.Flag
		if flag == nil || flag.Group == nil || flag.Group.Key != "Selectors" && flag.Group.Key != "Changes" {
			continue
		}
		value := line.Value(given)
		if (value.Kind() == reflect.String || value.Kind() == reflect.Slice) && value.Len() == 0 {
			return fmt.Errorf("--%s is empty: give it a value, or leave it out", flag.Name)
		}
	}
	return nil
}

// selectorFlags pick parked messages.
type selectorFlags struct {
	Route     string `placeholder:"NAME" group:"Selectors" help:"Those of this route."`
	Reason    string `placeholder:"REASON" group:"Selectors" help:"Those parked for this reason."`
	Cause     string `placeholder:"ID" group:"Selectors" help:"Those with this cause, as router parked lists them."`
	MessageID string `name:"message-id" placeholder:"ID" group:"Selectors" help:"Those whose message has this id."`
	periodFlags
	ID    []uint64 `name:"id" placeholder:"ID" group:"Selectors" help:"Those with these ids."`
	After uint64   `placeholder:"ID" group:"Selectors" help:"Those with a higher id than this, as for the next page of a list."`
	UpTo  positive `placeholder:"ID" group:"Selectors" help:"Those with this id or a lower one."`
	Where string   `placeholder:"EXPR" group:"Selectors" help:"Those for which a condition holds, such as 'body.amount > 100'."`
	All   bool     `group:"Selectors" help:"All of them."`
}

func (f *selectorFlags) selectors() admin.Selectors {
	return admin.Selectors{
		Route: f.Route, Reason: f.Reason, Cause: f.Cause, MessageID: f.MessageID, IDs: f.ID, After: f.After, UpTo: uint64(f.UpTo),
		Filter: admin.Filter{Since: f.Since, Until: f.Until, Where: f.Where, All: f.All},
	}
}

// positive is a number that narrows a selection. It refuses 0, which would be taken for no limit.
type positive uint64

func (p *positive) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 10, 64)
	if err != nil || n == 0 {
		return fmt.Errorf("%q is not a whole number above zero: write only digits, such as 100", text)
	}
	*p = positive(n)
	return nil
}
