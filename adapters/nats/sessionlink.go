package nats

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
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
	// lastCopies counts the messages that the stream has removed and the session still has.
	lastCopies uint64

	// lost and returned add up until a check has put them in a checkpoint.
	lost     uint64
	returned []returnedRange
}

// sessionRequest asks the open session to compare its messages with a snapshot, and then to publish a report.
type sessionRequest struct {
	now *snapshot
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
	select {
	case l.sessionEnded <- struct{}{}:
	default:
	}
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

// consume takes away what a check has put in a checkpoint.
func (l *sessionLink) consume(used sessionReport) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.report.lost -= used.lost
	l.report.returned = l.report.returned[len(used.returned):]
}

// askSession returns the latest report, which is newer than the snapshot if a session is open and answers.
func (l *sessionLink) askSession(ctx context.Context, now *snapshot) sessionReport {
	var removed []uint64
	for _, sequence := range l.send(ctx, now, nil) {
		_, err := now.conn.stored(ctx, now.stream.Config.Name, lookup{Sequence: sequence})
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			removed = append(removed, sequence)
		} else if err != nil {
			break // the session asks again
		}
	}
	if len(removed) > 0 {
		l.send(ctx, now, removed)
	}
	report, _ := l.lastReport()
	return report
}

func (l *sessionLink) send(ctx context.Context, now *snapshot, removed []uint64) (toLookUp []uint64) {
	if _, open := l.lastReport(); !open {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, sessionAnswerTimeout)
	defer cancel()
	answer := make(chan []uint64, 1)
	select {
	case l.requests <- sessionRequest{now, removed, answer}:
		return <-answer // the session waits for nothing before it answers
	case <-ctx.Done():
		return nil
	}
}
