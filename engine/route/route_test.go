package route

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/pipeline"
	"wasmrouter/test/memory"
)

// funcGuest calls before, and then sends every message but "refused" to the output. Its policy is to park.
type funcGuest struct {
	before func(pipeline.Role, *message.Message) error
}

func (funcGuest) Digest() string { return "" }

func (g funcGuest) Classify(_ context.Context, m *message.Message) (pipeline.Verdict, error) {
	if m.ID == "refused" {
		return pipeline.Verdict{Choice: pipeline.Refuse}, nil
	}
	return pipeline.Verdict{Outputs: []string{"out"}}, g.before(pipeline.ClassifyRole, m)
}

func (g funcGuest) Decide(_ context.Context, c pipeline.FailedMessage) (pipeline.PolicyDecision, error) {
	return pipeline.PolicyDecision{}, g.before(pipeline.PolicyRole, c.Message)
}

// runInMemory routes messages with these ids for five minutes. It returns the ids that were delivered, and the parked records by id.
func runInMemory(t *testing.T, guest funcGuest, ids ...string) (delivered []string, parked map[string]*parking.Record) {
	t.Helper()
	server, records := memory.NewServer(), &parking.Store{Log: memory.NewStore(), Now: time.Now}
	in, out, adapter := server.Declare("in", memory.RabbitQueue), server.Declare("s", memory.RabbitQueue), server.Connect()
	for _, id := range ids {
		in.Add(&message.Message{ID: id, Subject: "s"})
	}
	conf := &config.Route{From: config.Source{Queue: "in"}, Rules: config.Rules{
		Name: "r", Outputs: []config.OutputRule{{Name: "out", Address: mustTemplate(t, "{subject}")}}, Attempts: 1, Delays: []time.Duration{time.Second}, InFlight: 8,
	}}
	route := &Route{
		Rules: &conf.Rules, Source: adapter.Source(conf), Outputs: []broker.Output{adapter.Output(conf, config.Output{Timeout: time.Second})},
		Parker: records, Guests: pipeline.Guests{Classifier: guest, Policy: guest}, Log: slog.New(slog.DiscardHandler),
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	route.Run(ctx)

	for _, m := range out.Contents().Ready {
		delivered = append(delivered, m.ID)
	}
	parked = map[string]*parking.Record{}
	for r, err := range records.Select(t.Context(), parking.Selection{}, parking.SummaryOnly) {
		if err != nil {
			t.Fatal(err)
		}
		parked[r.MessageID] = r
	}
	return delivered, parked
}

func TestPanicParksOnlyItsMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		delivered, parked := runInMemory(t, funcGuest{func(role pipeline.Role, m *message.Message) error {
			if m.ID == "bad" || m.ID == "refused" {
				panic("in " + string(role))
			}
			return nil
		}}, "before", "bad", "refused", "after")
		if got := strings.Join(delivered, " "); got != "before after" || len(parked) != 2 {
			t.Fatalf("delivered %q, parked %v", got, parked)
		}
		if f := parked["bad"]; f.Reason != message.InternalError || !strings.Contains(f.Detail, "in classify") {
			t.Errorf("the classifier's panic was parked as %+v", f.Summary)
		}
		if f := parked["refused"]; f.Reason != message.Refused || !strings.Contains(f.Detail, "in dead_letter_policy") {
			t.Errorf("the policy's panic was parked as %+v", f.Summary)
		}
	})
}

func TestGuestThatCannotStartIsNotChargedToTheMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		delivered, parked := runInMemory(t, funcGuest{func(role pipeline.Role, _ *message.Message) error {
			if outage := map[pipeline.Role]time.Duration{pipeline.ClassifyRole: time.Minute, pipeline.PolicyRole: 2 * time.Minute}[role]; time.Since(began) < outage {
				return &broker.OutageError{Cause: broker.Unreachable, Err: errors.New("no instance")}
			}
			return nil
		}}, "refused", "healthy")
		if len(delivered) != 1 || len(parked) != 1 {
			t.Fatalf("delivered %q, parked %v", delivered, parked)
		}
		if u := parked["refused"]; u.Attempts != 1 || strings.Contains(u.Detail, "no instance") {
			t.Errorf("parked after %d attempts as %+v", u.Attempts, u.Summary)
		}
	})
}

func TestGuestsRunSideBySideAndKeepTheOrder(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	synctest.Test(t, func(t *testing.T) {
		var ids []string
		for i := range 100 {
			ids = append(ids, strconv.Itoa(i))
		}
		var running atomic.Int32
		var overlapped atomic.Bool
		delivered, _ := runInMemory(t, funcGuest{func(_ pipeline.Role, m *message.Message) error {
			if running.Add(1) == 4 {
				overlapped.Store(true)
			}
			defer running.Add(-1)
			n, _ := strconv.Atoi(m.ID)
			time.Sleep(time.Duration(7-n%7) * time.Millisecond) // so that later messages finish first
			return nil
		}}, ids...)
		if !overlapped.Load() || !slices.Equal(delivered, ids) {
			t.Errorf("four calls overlapped: %v; delivered %v", overlapped.Load(), delivered)
		}
	})
}
