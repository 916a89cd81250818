package broker

// Incident is something that happened on a broker, outside the router, and that
// may have cost messages. The router cannot undo it, so it tells the operator.
type Incident struct {
	// Route is empty for an incident in the store.
	Route string       `json:"route,omitempty"`
	Kind  IncidentKind `json:"kind"`
	// Messages is how many messages it concerns, or 0 if that is not known.
	Messages uint64 `json:"messages,omitempty"`
	// Detail says what happened, and Fix what the operator can do about it, if anything.
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// IncidentKind sorts incidents for metrics and alerts.
type IncidentKind string

// The kinds of incident.
const (
	// SourceDiscarded means that a source's own limits, or a purge, removed messages before they were routed.
	SourceDiscarded IncidentKind = "discarded"
	// SourceSkipped means that a consumer moved past messages that are still in its stream.
	SourceSkipped IncidentKind = "skipped"
	// ResourceDeleted means that a consumer, queue, stream or bucket that the router uses was deleted.
	ResourceDeleted IncidentKind = "deleted"
)

// IncidentReporter is told of each incident once. It does not block, and is safe for concurrent use.
type IncidentReporter func(Incident)
