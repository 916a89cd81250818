// Package traces checks the spans that the built router exports, with real brokers and an OTLP/HTTP receiver on loopback.
package traces

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }

// span has its ids in hexadecimal, and its resource's attributes among its own.
type span struct {
	*otlp.Span
	trace, id, parent string
	attributes        map[string]string
}

func (s span) traceparent() string { return "00-" + s.trace + "-" + s.id + "-01" }

// receiver decodes exports with the protocol's own protobuf definitions.
type receiver struct {
	t     *testing.T
	mu    sync.Mutex
	spans []span
	raw   strings.Builder
}

// startReceiver makes the rig's later commands export to a new receiver.
func startReceiver(t *testing.T, r *rig.Rig) *receiver {
	t.Helper()
	c := &receiver{t: t}
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	r.Env = append(r.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+server.URL, "OTEL_EXPORTER_OTLP_HEADERS=x-key=open",
		"OTEL_BSP_SCHEDULE_DELAY=20", "OTEL_BSP_EXPORT_TIMEOUT=120000", "OTEL_EXPORTER_OTLP_TIMEOUT=120000")
	return c
}

func (c *receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var export collector.ExportTraceServiceRequest
	body, err := io.ReadAll(r.Body)
	if err != nil || proto.Unmarshal(body, &export) != nil || r.URL.Path != "/v1/traces" || r.Header.Get("X-Key") != "open" {
		http.Error(w, "not an export of traces", http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.raw.Write(body)
	for _, process := range export.GetResourceSpans() {
		for _, scope := range process.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				c.spans = append(c.spans, span{
					Span: s, trace: hex.EncodeToString(s.GetTraceId()), id: hex.EncodeToString(s.GetSpanId()), parent: hex.EncodeToString(s.GetParentSpanId()),
					attributes: asText(slices.Concat(process.GetResource().GetAttributes(), s.GetAttributes())),
				})
			}
		}
	}
}

func asText(attributes []*common.KeyValue) map[string]string {
	all := map[string]string{}
	for _, a := range attributes {
		switch v := a.GetValue().GetValue().(type) {
		case *common.AnyValue_IntValue:
			all[a.GetKey()] = strconv.FormatInt(v.IntValue, 10)
		case *common.AnyValue_BoolValue:
			all[a.GetKey()] = strconv.FormatBool(v.BoolValue)
		default:
			all[a.GetKey()] = a.GetValue().GetStringValue()
		}
	}
	return all
}

func (c *receiver) all() []span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// waitFor waits until there are at least n spans.
func (c *receiver) waitFor(n int) {
	c.t.Helper()
	rig.Eventually(c.t, func() error {
		if have := len(c.all()); have < n {
			return fmt.Errorf("%d spans, want %d", have, n)
		}
		return nil
	})
}

// named returns the span that a traceparent names, and its parent, once both have come.
func (c *receiver) named(traceparent any) (send, process span) {
	c.t.Helper()
	rig.Eventually(c.t, func() error {
		spans := c.all()
		i := slices.IndexFunc(spans, func(s span) bool { return s.traceparent() == traceparent })
		j := slices.IndexFunc(spans, func(s span) bool { return i >= 0 && s.id == spans[i].parent })
		if j < 0 {
			return fmt.Errorf("no span with a parent for the traceparent %q", traceparent)
		}
		send, process = spans[i], spans[j]
		return nil
	})
	return send, process
}

// story describes the spans of one trace in the order in which they began.
func (c *receiver) story(trace string) (lines []string) {
	spans := slices.DeleteFunc(c.all(), func(s span) bool { return s.trace != trace })
	slices.SortFunc(spans, func(a, b span) int { return int(a.GetStartTimeUnixNano() - b.GetStartTimeUnixNano()) })
	for _, s := range spans {
		lines = append(lines, strings.TrimSpace(strings.Join([]string{
			s.attributes["router.command"] + ":", s.GetName(), s.attributes["router.outcome"], s.attributes["error.type"],
		}, " ")))
	}
	return lines
}

// checkSpans requires of every span an id of its own, a status that fits its error, and nothing from a message.
func (c *receiver) checkSpans() {
	c.t.Helper()
	seen := map[string]bool{}
	for _, s := range c.all() {
		failed := s.GetStatus().GetCode() == otlp.Status_STATUS_CODE_ERROR
		if seen[s.id] || failed != (s.attributes["error.type"] != "") || s.GetEndTimeUnixNano() < s.GetStartTimeUnixNano() {
			c.t.Errorf("this span repeats an id, has the wrong status or ends before it begins: %v", s.Span)
		}
		seen[s.id] = true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if strings.Contains(c.raw.String(), secret) {
		c.t.Error("a span has a value from a body or a header")
	}
}
