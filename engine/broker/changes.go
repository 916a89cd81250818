package broker

import "log/slog"

// ChangeLog logs each thing that the router creates on one broker, or removes from it.
type ChangeLog struct{ log *slog.Logger }

// NewChangeLog returns the ChangeLog of the broker with that name.
func NewChangeLog(log *slog.Logger, name string) ChangeLog {
	return ChangeLog{log.With("broker", name)}
}

// Created logs a new thing. what names it as Capabilities.ToCreate does.
func (c ChangeLog) Created(what string) { c.log.Info("created", "what", what) }

// Removed logs a thing that the router has deleted.
func (c ChangeLog) Removed(what string) { c.log.Info("removed", "what", what) }
