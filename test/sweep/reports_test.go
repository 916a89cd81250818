//go:build chaos

package sweep

import (
	"encoding/json"
	"slices"
	"strings"

	"wasmrouter/engine/broker"
)

// The messages of the log lines that tell the user about discards.
const (
	incidentLine       = "incident"
	riskLine           = "risk found"
	unseenPoliciesLine = "RabbitMQ's policies cannot be seen"
)

type logLine struct {
	Message  string              `json:"msg"`
	Kind     broker.IncidentKind `json:"kind"`
	Detail   string              `json:"detail"`
	Broker   string              `json:"broker"`
	Messages int                 `json:"messages"`
}

func (r *run) logLines() (all []logLine) {
	for text := range strings.Lines(r.log()) {
		var line logLine
		// A kill can cut the last line short.
		if json.Unmarshal([]byte(text), &line) == nil {
			all = append(all, line)
		}
	}
	return all
}

// isReported reports whether the log has a risk or an incident for a side. With no management_url
// the router cannot know a queue's policy, so there it is enough that it says so.
func (r *run) isReported(s setup, where side, broker string) bool {
	return slices.ContainsFunc(r.logLines(), func(line logLine) bool {
		if !s.isStream() && !s.managed {
			return strings.HasPrefix(line.Message, unseenPoliciesLine) && line.Broker == broker
		}
		return (line.Message == incidentLine || line.Message == riskLine) && strings.Contains(line.Detail, where.label())
	})
}

func (r *run) sourceIsReported() bool { return r.isReported(r.from, r.source, "source") }

func (r *run) destinationIsReported() bool { return r.isReported(r.to, r.destination, "destination") }

// reportedDiscards adds up the messages that the incidents say the source has discarded.
func (r *run) reportedDiscards() (sum int) {
	for _, line := range r.logLines() {
		if line.Message == incidentLine && line.Kind == broker.SourceDiscarded {
			sum += line.Messages
		}
	}
	return sum
}

// incidentsCover reports whether the incidents count that many discards, or count some and say that there may be more.
func (r *run) incidentsCover(discarded int) bool {
	return r.reportedDiscards() >= discarded || slices.ContainsFunc(r.logLines(), func(line logLine) bool {
		return line.Message == incidentLine && line.Kind == broker.SourceDiscarded &&
			(strings.Contains(line.Detail, "removed at least ") || strings.Contains(line.Detail, "removed about "))
	})
}
