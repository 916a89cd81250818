package parking

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

// fixedLog is a log that never changes. It has only the methods that queries use.
type fixedLog struct {
	store.RecordLog
	byKind map[store.Kind][]store.Entry
	last   uint64
}

// add parks n copies of a record.
func (l *fixedLog) add(t *testing.T, n int, r Record) {
	t.Helper()
	r.Version, r.BodySize = store.FormatVersion, len(r.Message.Body)
	data, _, err := r.encode()
	if err != nil {
		t.Fatal(err)
	}
	for range n {
		l.last++
		for _, kind := range []store.Kind{{}, r.kind()} {
			l.byKind[kind] = append(l.byKind[kind], store.Entry{ID: l.last, Data: data})
		}
	}
}

func (l *fixedLog) Scan(_ context.Context, kind store.Kind, after uint64) iter.Seq2[store.Entry, error] {
	entries := l.byKind[kind]
	entries = entries[sort.Search(len(entries), func(i int) bool { return entries[i].ID > after }):]
	return func(yield func(store.Entry, error) bool) {
		for i, entry := range entries {
			entry.Remaining = uint64(len(entries) - i - 1)
			if !yield(entry, nil) {
				return
			}
		}
	}
}

func (l *fixedLog) Count(context.Context, store.Kind) (groups []store.Group, _ store.Span, _ error) {
	for kind, entries := range l.byKind {
		if kind != (store.Kind{}) {
			groups = append(groups, store.Group{Kind: kind, Count: uint64(len(entries))})
		}
	}
	return groups, store.Span{Through: l.last}, nil
}

// newStore has a clock that stands still, so that a sample never runs out of time.
func newStore() (*Store, *fixedLog) {
	log := &fixedLog{byKind: map[store.Kind][]store.Entry{}}
	return &Store{Log: log, Now: func() time.Time { return time.Time{} }}, log
}

func failed(route, detail string, m message.Message) Record {
	return Record{Summary: Summary{Route: route, Reason: message.Refused, Detail: detail}, Details: Details{Message: &m}}
}

func TestManyCausesAreEstimatedHoweverTheIDsAreSpread(t *testing.T) {
	s, log := newStore()
	want := map[string]float64{"old": 1, "first": 4_000, "second": 14_000, "third": 6_000}
	log.add(t, 1, failed("many", "old", message.Message{}))
	log.last += 1_000_000
	log.add(t, 4_000, failed("many", "first", message.Message{}))
	log.add(t, 500, failed("few", "rare", message.Message{}))
	log.add(t, 14_000, failed("many", "second", message.Message{}))
	for range 60 {
		log.last += 10_000
		log.add(t, 100, failed("many", "third", message.Message{}))
	}
	log.add(t, 1, failed("few", "rarer", message.Message{}))

	for _, accuracy := range []Accuracy{MayEstimate, Exact} {
		groups, err := s.Causes(t.Context(), Selection{}, accuracy, 10)
		if err != nil || len(groups) != 2 {
			t.Fatal(groups, err)
		}
		few, many := groups[0], groups[1]
		if few.EstimatedFrom != 0 || len(few.Causes) != 2 || few.Causes[0].Count != 500 || few.Causes[1].Count != 1 {
			t.Errorf("a small group is %+v, want it exact", few)
		}
		if many.Count != 24_001 || len(many.Causes) != 4 || (many.EstimatedFrom == 0) != (accuracy == Exact) || many.EstimatedFrom > maxRuns*runRecords {
			t.Errorf("with exact = %v the large group is %+v", accuracy, many)
		}
		tolerance := map[Accuracy]float64{MayEstimate: 0.05 * 24_000}[accuracy]
		for _, c := range many.Causes {
			if math.Abs(float64(c.Count)-want[c.Error]) > tolerance {
				t.Errorf("with exact = %v, %q has %d records, want %v", accuracy, c.Error, c.Count, want[c.Error])
			}
		}
	}
}

func countSelected(t *testing.T, s *Store, where string) (n uint64) {
	t.Helper()
	for _, err := range s.Select(t.Context(), Selection{Where: where}, SummaryOnly) {
		if err != nil {
			t.Fatalf("%s: %v", where, err)
		}
		n++
	}
	return n
}

func TestTheConditionOfAValueSelectsExactlyItsRecords(t *testing.T) {
	s, log := newStore()
	long := strings.Repeat("x", maxValueText)
	for i, v := range []string{
		`null`, `true`, `"true"`, `1`, `1.0`, `"1"`, `-2.5`, `1e30`, `1e-7`, `9007199254740993`, `9007199254740992`, `18446744073709551615`, `""`,
		`"it's \"so\" \\ $HOME\n\u001b\u202e é \ud83d\ude00"`, `"` + long + `a"`, `"` + long + `b"`, `[1, 2]`, `[1,2]`, `"[1,2]"`, `{"a":"` + long + `"}`, `{}`,
	} {
		subject := []string{"orders.*", "orders.\xff", "orders.\xfe", "orders.new"}[i%4]
		log.add(t, 1+i, failed("main", "", message.Message{Subject: subject, Body: []byte(`{"v":` + v + `}`)}))
	}
	for _, by := range []string{"body.v", "subject", "let v = body.v; v ?? route", `reason + "/" + subject`, "attempts", `date("2026-01-31")`, "body.v == 1 || false"} {
		counts, err := s.CountBy(t.Context(), Selection{Where: `body.v != "1" || body.v == nil`}, by, 100)
		if err != nil {
			t.Fatalf("%s: %v", by, err)
		}
		var total uint64
		for _, v := range counts.Values {
			total += v.Count
			if got := countSelected(t, s, v.Where); got != v.Count {
				t.Errorf("%s selects %d records, want the %d with the value %s", v.Where, got, v.Count, v.Value)
			}
		}
		if want := log.last - 6; total != want || counts.Others != 0 {
			t.Errorf("%s counts %d records and %d others, want %d and none", by, total, counts.Others, want)
		}
	}
}

func TestAnExpressionSeesWhatItWouldInTheWholeRecord(t *testing.T) {
	zipped, err := expr.Compress("gzip", []byte(`{"n":7}`))
	if err != nil {
		t.Fatal(err)
	}
	headers := message.Sorted([]message.Header{{Name: `a"é`, Value: message.Integer(int32(3))}, {Name: "base64:x", Value: message.Text("odd")}, {Name: "t", Value: message.Text("v")}})
	for _, m := range []message.Message{
		{ID: "i", Subject: "s", Origin: "o", Exchange: "e", Headers: headers, Body: zipped, Properties: message.Properties{Type: "T", ContentEncoding: "gzip"}},
		{Headers: message.Headers{{Name: "content-encoding", Value: message.Text("gzip")}}, Body: zipped},
	} {
		s, log := newStore()
		r := failed("main", "why", m)
		r.Death = &message.Death{Queue: "work", Reason: "rejected", Error: "boom"}
		log.add(t, 1, r)
		for _, by := range []string{
			"id", "subject", "origin", "exchange", "headers", "headers.t", "headers?.t", `headers["a\"é"]`, `headers["base64:x"]`, "[headers.t, len(headers)]",
			`headers[lower("T")]`, "properties.type", "body.n", "text", "isJSON()", "death", "[detail, id]",
		} {
			x, err := expr.CompileParked(by)
			if err != nil {
				t.Fatalf("%s: %v", by, err)
			}
			want, wantErr := valueOf(x, expr.NewParkedInput(&m, r.Death, expr.Parked{Detail: "why"}))
			counts, err := s.CountBy(t.Context(), Selection{}, by, 1)
			if errors.Join(err, wantErr) != nil || len(counts.Values) != 1 || counts.Values[0].Value != want.String() {
				t.Errorf("%s is %+v, want %s; errors: %v, %v", by, counts.Values, want, err, wantErr)
			}
		}
	}
}

func TestADeadLetterOfTheFirstReleaseGetsItsOriginAndError(t *testing.T) {
	s, log := newStore()
	log.last, log.byKind[store.Kind{}] = 1, []store.Entry{{ID: 1, Data: []byte(
		`{"version":1,"route":"dead","reason":"dead_lettered","detail":"died","subject":"error","parked_at":"2026-01-31T14:00:00Z","body_size":0}` + "\n" +
			`{"identity":"00","death":{"reason":"unknown","count":0},"message":{"subject":"error","headers":` +
			`{"NServiceBus.ExceptionInfo.Message":"no stock","NServiceBus.FailedQ":"Sales.Billing"}}}` + "\n")}}
	for _, where := range []string{`origin == "Sales.Billing"`, `death.error contains "no stock"`} {
		if countSelected(t, s, where) != 1 {
			t.Errorf("%s does not select it", where)
		}
	}
	for r, err := range s.Select(t.Context(), Selection{}, Whole) {
		if err != nil || r.Message.Origin != "Sales.Billing" {
			t.Errorf("read whole, it is %+v, %v", r, err)
		}
	}
}

func TestGroupsAreBounded(t *testing.T) {
	counted := newTally[int]()
	for i := range MaxGroups + 5 {
		counted.add(i)
		counted.add(0)
	}
	if len(counted.counts) != MaxGroups || !counted.overflowed || counted.counts[0] != MaxGroups+6 {
		t.Errorf("%d keys, the first with %d, and overflowed = %v", len(counted.counts), counted.counts[0], counted.overflowed)
	}
}

// cancellingObserver cancels a scan at its first report.
type cancellingObserver struct {
	cancel  func()
	reports []string
}

func (o *cancellingObserver) RecordsRead(read, total uint64) {
	o.reports = append(o.reports, fmt.Sprint(read, " of ", total))
	o.cancel()
}

func (*cancellingObserver) RecordsNotJudged(uint64, error) {}

func TestAScanReportsProgressAndEndsWhenCancelled(t *testing.T) {
	s, log := newStore()
	log.add(t, 5_000, failed("main", "", message.Message{}))
	ctx, cancel := context.WithCancel(t.Context())
	observer := &cancellingObserver{cancel: cancel}
	_, err := s.CountBy(ctx, Selection{After: 1_000, Observer: observer}, "id", 1)
	if want := []string{"128 of 4000", "128 of 128"}; !errors.Is(err, context.Canceled) || !slices.Equal(observer.reports, want) {
		t.Errorf("got %v after the reports %q, want %q", err, observer.reports, want)
	}
}
