package deployment

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/config"
	"wasmrouter/engine/sandbox"
)

// GuestSpec returns a guest's settings for the sandbox. The caller adds which handlers the guest must have.
func GuestSpec(g *config.Guest) sandbox.Spec {
	return sandbox.Spec{Name: g.Name, File: g.File, Config: g.Config, SHA256: g.SHA256, Timeout: g.Timeout, Memory: g.Memory}
}

// LoadGuests loads every guest that is not loaded yet, and reports all that fail as config.FileErrors.
func (d *Deployment) LoadGuests(ctx context.Context) error {
	var failures config.FileErrors
	for _, conf := range d.Plan.Guests {
		if d.guests[conf] != nil {
			continue
		}
		guest, err := d.loadGuest(ctx, conf)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			key := "guests." + conf.Name
			failures = append(failures, d.Plan.ErrorAt(key, strings.TrimPrefix(err.Error(), key+": ")))
			continue
		}
		d.guests[conf] = guest
	}
	if len(failures) > 0 {
		return failures
	}
	return nil
}

// loadGuest reuses a guest that a reload has not changed.
func (d *Deployment) loadGuest(ctx context.Context, conf *config.Guest) (*sandbox.Guest, error) {
	spec := GuestSpec(conf)
	spec.Classify = slices.ContainsFunc(d.Plan.All(), func(r *config.Route) bool { return r.Classify == conf })
	spec.Transform = slices.ContainsFunc(d.Plan.All(), func(r *config.Route) bool { return slices.Contains(r.Transforms(), conf) })
	spec.DeadLetter = slices.ContainsFunc(d.Plan.Routes, func(r *config.Route) bool { return r.DeadLetterPolicy == conf })
	if guest := d.previousGuests[conf.Fingerprint()]; guest != nil && guest.Serves(spec) {
		return guest, nil
	}
	return sandbox.Load(ctx, spec, d.Log)
}

// LoadTransform returns one of the plan's guests as a transform, whether or not a route uses it as one. It is closed with d.
func (d *Deployment) LoadTransform(ctx context.Context, conf *config.Guest) (*sandbox.Guest, error) {
	spec := GuestSpec(conf)
	spec.Transform = true
	if guest := d.guests[conf]; guest != nil && guest.Serves(spec) {
		return guest, nil
	}
	guest, err := sandbox.Load(ctx, spec, d.Log)
	switch {
	case err != nil:
	case d.guests[conf] == nil && !slices.ContainsFunc(d.Plan.All(), func(r *config.Route) bool { return slices.Contains(r.Guests(), conf) }):
		d.guests[conf] = guest // so that LoadGuests does not compile it again
	default:
		d.keptGuests = append(d.keptGuests, guest)
	}
	return guest, err
}

func (d *Deployment) allGuests() map[*sandbox.Guest]bool {
	all := map[*sandbox.Guest]bool{}
	for _, guest := range slices.AppendSeq(slices.Clone(d.keptGuests), maps.Values(d.guests)) {
		if guest != nil {
			all[guest] = true
		}
	}
	return all
}

// LogGuests logs the digest of each guest that was not running before the plan was loaded.
func (d *Deployment) LogGuests() {
	for _, conf := range d.Plan.Guests {
		if guest := d.guests[conf]; guest != d.previousGuests[conf.Fingerprint()] {
			d.Log.Info("guest loaded", "guest", conf.Name, "sha256", guest.Digest())
		}
	}
}

func (d *Deployment) closeGuestsExcept(other *Deployment) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	shared := other.allGuests()
	for guest := range d.allGuests() {
		if !shared[guest] {
			_ = guest.Close(ctx) // no route uses it any more
		}
	}
}
