package source

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/internal/wait"
)

// sessionAnswerTimeout is how long a check waits for a session that is busy or closing.
const sessionAnswerTimeout = time.Second

// sessionReport is what a source's sessions know and the server does not show.
type sessionReport struct {
	// streamCreated, consumerCreated and filters say what the rest is about.
	streamCreated, consumerCreated time.Time
	filters                        []string

	finished []finishedRange
	// firstNew is the first message that the session got on its first delivery, or 0.
	firstNew uint64
	// passedOver has sequences that the consumer passed without delivering them to anyone.
	passedOver []sequenceGap
	// onlyInMemory counts the messages that the stream has removed and that the session still has in memory.
	onlyInMemory uint64

	// lost and returned add up until a check has put them in a checkpoint.
	lost     uint64
	returned []returnedRange
}

// sessionRequest asks the open session to compare its messages with a snapshot, and then to publish a report.
type sessionRequest struct {
	snap *snapshot
	// removed has those of the last answer's sequences that the stream no longer has.
	removed []uint64
	// answer gets the sequences that the session wants looked up.
	answer chan<- []uint64
}

// sessionLink passes requests from the tracker to the open session, and reports back.
type sessionLink struct {
	requests     chan sessionRequest
	sessionEnded chan struct{}

	mu     sync.Mutex
	open   int
	report sessionReport
}

func (l *sessionLink) sessionStarts() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open++
}

func (l *sessionLink) sessionEnds(last sessionReport) {
	l.publish(last)
	l.mu.Lock()
	l.open--
	l.mu.Unlock()
	wait.Signal(l.sessionEnded)
}

func (l *sessionLink) publish(report sessionReport) {
	l.mu.Lock()
	defer l.mu.Unlock()
	report.lost += l.report.lost
	report.returned = slices.Concat(l.report.returned, report.returned)
	report.returned = report.returned[:min(len(report.returned), maxRanges)]
	l.report = report
}

func (l *sessionLink) lastReport() (report sessionReport, sessionOpen bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.report, l.open > 0
}

// clearSaved subtracts from the report what a check has saved in a checkpoint.
func (l *sessionLink) clearSaved(used sessionReport) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.report.lost -= used.lost
	l.report.returned = l.report.returned[len(used.returned):]
}

// askSession returns the latest report, which is newer than the snapshot if a session is open and answers.
func (l *sessionLink) askSession(ctx context.Context, snap *snapshot) sessionReport {
	var removed []uint64
	for _, sequence := range l.send(ctx, snap, nil) {
		_, err := snap.conn.GetStored(ctx, snap.stream.Config.Name, natsconn.Lookup{Sequence: sequence})
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			removed = append(removed, sequence)
		} else if err != nil {
			break // the session asks again
		}
	}
	if len(removed) > 0 {
		l.send(ctx, snap, removed)
	}
	report, _ := l.lastReport()
	return report
}

func (l *sessionLink) send(ctx context.Context, snap *snapshot, removed []uint64) (toLookUp []uint64) {
	if _, open := l.lastReport(); !open {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, sessionAnswerTimeout)
	defer cancel()
	answer := make(chan []uint64, 1)
	select {
	case l.requests <- sessionRequest{snap, removed, answer}:
		return <-answer // the session waits for nothing before it answers
	case <-ctx.Done():
		return nil
	}
}

// onTrackerRequest serves one of the tracker's requests.
func (s *session) onTrackerRequest(request sessionRequest) {
	var toLookUp []uint64
	if !s.replacedBy(request.snap.consumer) {
		s.latest = request.snap
		toLookUp = s.reviewWaiting(request.removed)
		s.source.tracker.publish(s.report())
	}
	request.answer <- toLookUp
}

// report also forgets the ranges that the consumer's ack floor has passed, and the sequences that the checkpoint has.
func (s *session) report() sessionReport {
	if saved := s.source.tracker.current.Load(); saved != nil {
		s.passedOver = slices.DeleteFunc(s.passedOver, func(g sequenceGap) bool { return g.through <= saved.Discards.Passed })
	}
	report := sessionReport{
		streamCreated: s.initial.stream.Created, consumerCreated: s.latest.consumer.Created, filters: natsconn.OrEverySubject(natsconn.FiltersOf(&s.consumer)),
		firstNew: s.firstNew, passedOver: slices.Clone(s.passedOver), lost: s.retries.lost,
	}
	s.retries.lost = 0
	floor := natsconn.SafeFloor(s.latest.consumer)
	if len(s.receivedRanges) > 0 && s.receivedRanges[len(s.receivedRanges)-1].Through <= floor {
		s.lastRangeCanGrow = false
	}
	s.receivedRanges = slices.DeleteFunc(s.receivedRanges, func(r finishedRange) bool { return r.Through <= floor })
	unfinished := s.unfinished()
	for _, received := range s.receivedRanges {
		report.finished = append(report.finished, received.without(unfinished)...)
	}
	for _, sequence := range unfinished {
		if s.isOnlyInMemory(sequence) {
			report.onlyInMemory++
		}
	}
	return report
}

func (s *session) unfinished() []uint64 {
	sequences := slices.AppendSeq(slices.Collect(maps.Keys(s.pending)), maps.Keys(s.retries.bySequence))
	slices.Sort(sequences)
	return sequences
}

func (s *session) isOnlyInMemory(sequence uint64) bool {
	if _, pending := s.pending[sequence]; pending {
		return sequence <= s.latest.removedThrough()
	}
	return s.retries.bySequence[sequence].state == retryRemoved
}

// lastReport says what becomes of the unfinished messages when the session ends.
func (s *session) lastReport() sessionReport {
	report := s.report()
	report.lost, report.onlyInMemory = report.lost+report.onlyInMemory, 0
	deliveries := max(s.lastDelivery, s.latest.consumer.Delivered.Consumer)
	for _, sequence := range s.unfinished() {
		retry, waits := s.retries.bySequence[sequence]
		elsewhere := retry.state == retryUnknown || waits && retry.gaps != s.gaps && time.Now().After(retry.due)
		if elsewhere || s.isOnlyInMemory(sequence) {
			continue
		}
		var due time.Time
		if waits {
			due = s.latest.stream.TimeStamp.Add(retry.due.Sub(s.latest.askedAt)).Add(-time.Second).Truncate(time.Second)
		}
		if n := len(report.returned); n > 0 && report.returned[n-1].Through == sequence-1 && report.returned[n-1].Due.Equal(due) {
			report.returned[n-1].Through = sequence
		} else {
			report.returned = append(report.returned, returnedRange{From: sequence, Through: sequence, Due: due, Deliveries: deliveries})
		}
	}
	return report
}
