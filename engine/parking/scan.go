package parking

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"runtime"
	"sync"

	"wasmrouter/engine/store"
)

const (
	// batchEntries and batchBytes bound a batch, which one goroutine judges.
	batchEntries = 128
	batchBytes   = 256 << 10
	// maxBatchesAhead bounds how far a scan reads ahead of its caller, and so how many cores it uses.
	maxBatchesAhead = 16
)

// batch is a run of entries. Its verdicts may be read once judged is closed.
type batch struct {
	entries  []store.Entry
	bytes    int
	verdicts []verdict
	judged   chan struct{}
	// err is why the log could not be read beyond these entries.
	err error
}

// scan yields what a query selects, oldest first. It goes on after an *UnreadableError and ends at any other error.
// One goroutine reads the log and starts another for each batch, and all have ended when scan does.
func (s *Store) scan(ctx context.Context, q query) iter.Seq2[match, error] {
	return func(yield func(match, error) bool) {
		j, err := newJudge(q)
		if err != nil {
			yield(match{}, err)
			return
		}
		report := scanReport{observer: q.Observer}
		defer report.end()
		var group sync.WaitGroup
		defer group.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		batches := make(chan *batch, min(2*runtime.GOMAXPROCS(0), maxBatchesAhead))
		group.Go(func() {
			defer close(batches)
			for b := range s.batches(ctx, &q.Selection) {
				group.Go(func() { b.judge(j) })
				select {
				case batches <- b:
				case <-ctx.Done():
					return
				}
			}
		})
		for b := range batches {
			<-b.judged
			if !s.yieldBatch(ctx, j, b, &report, yield) {
				return
			}
		}
		if err := ctx.Err(); err != nil {
			yield(match{}, err)
		}
	}
}

// judge leaves out the records that are objects. They are large, so yieldBatch reads them one at a time.
func (b *batch) judge(j *judge) {
	defer close(b.judged)
	b.verdicts = make([]verdict, len(b.entries))
	for i, entry := range b.entries {
		if !j.needsObject(entry) {
			b.verdicts[i] = j.decide(entry, entry.Data)
		}
	}
}

// yieldBatch reports whether the scan goes on.
func (s *Store) yieldBatch(ctx context.Context, j *judge, b *batch, report *scanReport, yield func(match, error) bool) bool {
	for i, entry := range b.entries {
		v := b.verdicts[i]
		if j.needsObject(entry) {
			v = s.judgeObject(ctx, j, entry)
		}
		if ctx.Err() != nil || v.err != nil && !isUnreadable(v.err) {
			yield(match{}, cmp.Or(ctx.Err(), v.err))
			return false
		}
		report.add(entry, v.notJudged)
		if (v.record != nil || v.err != nil) && !yield(v.match, v.err) {
			return false
		}
	}
	if b.err != nil {
		yield(match{}, b.err)
	}
	return b.err == nil
}

// judgeObject fetches the object unless the entry's own summary rules the record out.
func (s *Store) judgeObject(ctx context.Context, j *judge, entry store.Entry) verdict {
	if r, _, err := decodeSummary(entry, entry.Data); err == nil && !j.matchesSummary(&r.Summary) {
		return verdict{}
	}
	data, err := s.Log.Object(ctx, entry.Object)
	if err != nil {
		return verdict{err: err}
	}
	return j.decide(entry, data)
}

func isUnreadable(err error) bool {
	_, unreadable := errors.AsType[*store.UnreadableError](err)
	return unreadable
}

func (s *Store) batches(ctx context.Context, sel *Selection) iter.Seq[*batch] {
	return func(yield func(*batch) bool) {
		newBatch := func() *batch {
			return &batch{entries: make([]store.Entry, 0, batchEntries), judged: make(chan struct{})}
		}
		b := newBatch()
		for entry, err := range s.entries(ctx, sel) {
			b.err = err
			if err != nil || sel.endsBefore(entry.ID) {
				break
			}
			b.entries, b.bytes = append(b.entries, entry), b.bytes+len(entry.Data)
			if len(b.entries) == batchEntries || b.bytes >= batchBytes {
				if !yield(b) {
					return
				}
				b = newBatch()
			}
		}
		yield(b)
	}
}

func (s *Store) entries(ctx context.Context, sel *Selection) iter.Seq2[store.Entry, error] {
	if len(sel.IDs) == 0 {
		return s.Log.Scan(ctx, sel.Kind, sel.After)
	}
	return func(yield func(store.Entry, error) bool) {
		for i, id := range sel.IDs {
			if id <= sel.After {
				continue
			}
			entry, err := s.Log.Get(ctx, id)
			entry.Remaining = uint64(len(sel.IDs) - i - 1)
			if !errors.Is(err, store.ErrNotFound) && !yield(entry, err) {
				return
			}
		}
	}
}

// scanReport counts what a scan has read, for an observer that may be nil.
type scanReport struct {
	observer        Observer
	read, notJudged uint64
	firstNotJudged  error
}

func (r *scanReport) add(entry store.Entry, notJudged error) {
	r.read++
	if notJudged != nil {
		r.notJudged, r.firstNotJudged = r.notJudged+1, cmp.Or(r.firstNotJudged, notJudged)
	}
	if r.observer != nil && (r.read%batchEntries == 0 || entry.Object != "") {
		r.observer.RecordsRead(r.read, r.read+entry.Remaining)
	}
}

func (r *scanReport) end() {
	if r.observer == nil {
		return
	}
	r.observer.RecordsRead(r.read, r.read)
	if r.notJudged > 0 {
		r.observer.RecordsNotJudged(r.notJudged, r.firstNotJudged)
	}
}
