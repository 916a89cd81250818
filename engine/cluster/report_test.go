package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/store"
)

func summaryOf(route string, incidents ...broker.Incident) IncidentSummary {
	s := IncidentSummary{Route: route, Kind: incidents[0].Kind}
	for i, incident := range incidents {
		s.Record(incident, time.Unix(int64(i), 0))
	}
	return s
}

func skip(n int) broker.Incident {
	return broker.Incident{Kind: broker.SourceSkipped, Messages: 10, Detail: fmt.Sprint("range ", n), Fix: fmt.Sprint("router replay ", n)}
}

func discard(messages uint64) broker.Incident {
	return broker.Incident{Kind: broker.SourceDiscarded, Messages: messages, Detail: fmt.Sprint(messages, " are gone"), Fix: "raise max_age"}
}

func texts(s IncidentSummary) (all []string) {
	for _, d := range s.Details {
		all = append(all, d.Detail+": "+d.Fix)
	}
	return all
}

func TestRepeatsAreSummedAndKeepTheLatestDetails(t *testing.T) {
	s := summaryOf("a", discard(1), discard(2), discard(3), discard(4), discard(3))
	want := []string{"2 are gone: raise max_age", "4 are gone: raise max_age", "3 are gone: raise max_age"}
	if s.Count != 5 || s.Messages != 13 || s.Last.Unix() != 4 || !slices.Equal(texts(s), want) {
		t.Errorf("got %+v", s)
	}
}

func TestAFixIsNeverCutOrReplaced(t *testing.T) {
	long := skip(0)
	long.Detail, long.Fix = strings.Repeat("d", 5000), strings.Repeat("f", 5000)
	s := summaryOf("a", long)
	for n := 1; n < 100; n++ {
		s.Record(skip(n), time.Unix(int64(n), 0))
	}
	if s.Count != 100 || len(s.Details) != maxFixes || s.Omitted != 100-maxFixes {
		t.Errorf("%d incidents, %d details, %d omitted", s.Count, len(s.Details), s.Omitted)
	}
	if first := s.Details[0]; first.Fix != long.Fix || len(first.Detail) > 2*maxDetailBytes {
		t.Errorf("the first has a fix of %d bytes and a detail of %d", len(first.Fix), len(first.Detail))
	}
}

func TestReplicasDoNotDoubleACount(t *testing.T) {
	merged := MergeIncidents([]Report{
		{Incidents: []IncidentSummary{summaryOf("a", discard(1000), discard(2975)), summaryOf("a", skip(1), skip(2))}},
		{Incidents: []IncidentSummary{summaryOf("a", discard(3975)), summaryOf("a", skip(2), skip(3)), summaryOf("b", discard(1))}},
	})
	if len(merged) != 3 || merged[0].Messages != 3975 || merged[0].Count != 2 || merged[2].Route != "b" {
		t.Fatalf("got %+v", merged)
	}
	fixes := texts(merged[1])
	slices.Sort(fixes)
	if want := []string{"range 1: router replay 1", "range 2: router replay 2", "range 3: router replay 3"}; !slices.Equal(fixes, want) {
		t.Errorf("the fixes are %q", fixes)
	}
}

func TestWhatOnlyOneReplicaReportsIsSummed(t *testing.T) {
	a, b := summaryOf("a", discard(1000), discard(7)), summaryOf("a", discard(2975), discard(7))
	a.Exclusive.Add(discard(1000))
	b.Exclusive.Add(discard(2975))
	merged := MergeIncidents([]Report{{Incidents: []IncidentSummary{a}}, {Incidents: []IncidentSummary{b}}})
	if want := (IncidentCounts{Count: 3, Messages: 3982}); merged[0].IncidentCounts != want {
		t.Errorf("got %+v", merged)
	}
}

// recordingBucket keeps the last value that was posted.
type recordingBucket struct {
	store.KV
	value []byte
}

func (b *recordingBucket) Put(_ context.Context, _ string, value []byte) error {
	b.value = value
	return nil
}

func TestTheReportOf500FailingRoutesFitsAMessage(t *testing.T) {
	var report Report
	text := strings.Repeat("h", 300/5) // a route's texts share their room
	hold := &delivery.Hold{On: "out", Cause: broker.Nacked, Detail: text, Since: time.Now()}
	for n := range 500 {
		name := fmt.Sprintf("%040d", n)
		report.Routes = append(report.Routes, RouteReport{
			LongestWait:   &delivery.KeyWait{Sequence: 1e9, MessageID: text, Since: time.Now(), Attempts: 10, Behind: 1000},
			HeldAddresses: &delivery.AddressWait{Messages: 1e6, Addresses: 1000, Oldest: hold, Address: text, Exchange: text},
			Route:         name, State: delivery.Holding, Hold: hold, RateShares: 10, ConfirmLatency: time.Minute, Outputs: []OutputReport{{Output: "out", Level: config.Stored}},
		})
		for _, kind := range []broker.IncidentKind{broker.ResourceDeleted, broker.SourceDiscarded, broker.SourceSkipped} {
			s := IncidentSummary{Route: name, Kind: kind}
			for i := range 4 {
				s.Record(broker.Incident{Messages: 1e6, Detail: strings.Repeat("<", 50), Fix: fmt.Sprint("router replay ", name, i)}, time.Now())
			}
			s.Exclusive = s.IncidentCounts
			report.Incidents = append(report.Incidents, s)
		}
		part := []Part{{Route: name, Key: "from"}}
		report.Risks = append(report.Risks,
			RiskReport{Risk: broker.Risk{What: "shared"}, Parts: part}, RiskReport{Risk: broker.Risk{What: name, Fix: strings.Repeat("m", 1000)}, Parts: part})
	}
	bucket := &recordingBucket{}
	if err := (Cluster{StatusBucket: bucket}).PutReport(t.Context(), report); err != nil {
		t.Fatal(err)
	}
	if len(bucket.value) > 1<<20 {
		t.Errorf("the report has %d bytes", len(bucket.value))
	}
	var posted Report
	if err := json.Unmarshal(bucket.value, &posted); err != nil {
		t.Fatal(err)
	}
	if posted.Version != 1 || len(posted.Incidents) != 1500 || len(posted.Risks)+posted.OmittedRisks != 501 || len(posted.Risks[0].Parts) != 500 {
		t.Errorf("version %d, %d incidents, %d risks and %d omitted", posted.Version, len(posted.Incidents), len(posted.Risks), posted.OmittedRisks)
	}
	if first, last := posted.Routes[0], posted.Routes[499]; first.HeldAddresses.Oldest == nil || first.LongestWait == nil || last.HeldAddresses.Messages != 1e6 {
		t.Errorf("the first route is %+v, and the last %+v", first, last)
	}
	for i, s := range posted.Incidents {
		if s.Count != 4 || len(s.Details)+s.Omitted != 4 || s.Kind == broker.SourceSkipped && len(s.Details) == 0 || len(report.Incidents[i].Details) != 4 {
			t.Fatalf("got %+v", s)
		}
	}
}
