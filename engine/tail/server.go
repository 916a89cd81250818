package tail

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
	"wasmrouter/internal/display"
)

const (
	// roundWork is how long the watches together examine outcomes in one round.
	roundWork = 5 * time.Millisecond
	// restFactor is how much longer the server rests after a round than it worked. So it takes at most a quarter of one core.
	restFactor = 3
	minRest    = 10 * time.Millisecond

	maxWaitingRequests = 64
	// maxRequestBytes has room for a condition in which JSON escapes every byte.
	maxRequestBytes = 8 * MaxWhere
)

// Server serves the watches of one replica, all on one goroutine that no route waits for.
type Server struct {
	id, replica string
	log         *slog.Logger
	// topics and watches belong to the goroutine of Run.
	topics  store.Topics
	watches map[string]*watch

	mu     sync.Mutex
	taps   map[string]*Tap
	denied bool
}

// NewServer returns the server of the replica that has this id and name in its reports.
func NewServer(id, replica string, log *slog.Logger) *Server {
	return &Server{id: id, replica: replica, log: log, watches: map[string]*watch{}, taps: map[string]*Tap{}}
}

// Tap returns the tap of a route. It is the same after a reload, so a watch outlasts one.
func (s *Server) Tap(route string) *Tap {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taps[route] == nil {
		s.taps[route] = new(Tap)
	}
	return s.taps[route]
}

// Denied reports whether the broker denies this replica the topics, so that it cannot be watched.
func (s *Server) Denied() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.denied
}

// Run serves watches until ctx ends. While there is none, it waits for a request and does nothing else.
func (s *Server) Run(ctx context.Context, topics store.Topics) {
	s.topics = topics
	requests := make(chan []byte, maxWaitingRequests)
	var listener sync.WaitGroup
	defer listener.Wait()
	listener.Go(func() {
		KeepSubscribed(ctx, topics, RequestTopic, func(data []byte) {
			select {
			case requests <- data:
			default: // its watcher repeats it
			}
		}, s.onSubscriptionChanged)
	})
	var nextRound <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			s.endAll(context.WithoutCancel(ctx))
			return
		case data := <-requests:
			s.onRequest(ctx, data)
			if nextRound == nil && len(s.watches) > 0 {
				nextRound = time.After(minRest)
			}
		case <-nextRound:
			worked := s.round(ctx)
			nextRound = nil
			if len(s.watches) > 0 {
				nextRound = time.After(min(max(restFactor*worked, minRest), RenewInterval))
			}
		}
	}
}

func (s *Server) onSubscriptionChanged(err error) {
	if err != nil && !IsDenied(err) {
		return // the store is down, which is reported elsewhere
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && !s.denied {
		s.log.Info("router tail cannot watch this replica", "detail", err.Error())
	}
	s.denied = err != nil
}

func (s *Server) onRequest(ctx context.Context, data []byte) {
	if len(data) > maxRequestBytes {
		return
	}
	request, err := store.DecodeVersioned[Request]("a request to watch", data)
	if err != nil || !isWatchID(request.Watch) {
		return
	}
	switch w := s.watches[request.Watch]; {
	case w != nil && request.End:
		s.examineUntil(ctx, w, time.Now().Add(roundWork))
		s.end(ctx, w, "its watcher has ended it")
	case w != nil:
		w.renewedAt = time.Now()
	case !request.End:
		if err := s.begin(ctx, request); err != nil {
			s.send(ctx, request.Watch, Update{Refused: message.ClipDetail(err.Error())})
		}
	}
}

func (s *Server) begin(ctx context.Context, request Request) error {
	s.mu.Lock()
	tap := s.taps[request.Route]
	s.mu.Unlock()
	switch {
	case tap == nil:
		return fmt.Errorf("it has no route %q: run router reload if you have just added it", request.Route)
	case len(s.watches) == maxWatches:
		return fmt.Errorf("it has %d watchers already, which is the most that it allows", maxWatches)
	}
	where, err := CompileWhere(request.Where)
	if err != nil {
		return fmt.Errorf("it cannot compile the condition: %w", err)
	}
	now := time.Now()
	request.By = clip(request.By)
	w := &watch{
		request: request, where: where, tap: tap, queue: newQueue(),
		samples: rate.NewLimiter(SamplesPerSecond, SamplesPerSecond), began: now, renewedAt: now,
	}
	s.watches[request.Watch] = w
	tap.add(w.queue)
	s.log.Info("tail began", "route", request.Route, "by", request.By)
	s.send(ctx, request.Watch, w.update(now))
	return nil
}

// round gives each watch an equal time, and returns how long it took.
func (s *Server) round(ctx context.Context) time.Duration {
	began, share := time.Now(), roundWork/time.Duration(max(len(s.watches), 1))
	for id, w := range s.watches {
		s.examineUntil(ctx, w, time.Now().Add(share))
		switch now := time.Now(); {
		case now.Sub(w.renewedAt) > watchLife:
			s.end(ctx, w, "its watcher is gone")
		case now.Sub(w.updatedAt) >= RenewInterval:
			s.send(ctx, id, w.update(now))
		}
	}
	return time.Since(began)
}

// examineUntil examines at least one outcome, if one waits.
func (s *Server) examineUntil(ctx context.Context, w *watch, deadline time.Time) {
	for o := w.queue.take(); o != nil; o = w.queue.take() {
		now := time.Now()
		isSample := w.examine(o, now)
		if isSample {
			update := w.update(now)
			update.Sample = newSample(w.request.Route, s.replica, o)
			s.send(ctx, w.request.Watch, update)
		}
		if now.After(deadline) {
			return
		}
	}
}

func (s *Server) end(ctx context.Context, w *watch, why string) {
	w.tap.remove(w.queue)
	delete(s.watches, w.request.Watch)
	w.counts.Unexamined += uint64(len(w.queue.items))
	last := w.update(time.Now())
	last.Ended = true
	s.send(ctx, w.request.Watch, last)
	s.log.Info("tail ended", "route", w.request.Route, "by", w.request.By, "detail", why)
}

func (s *Server) endAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, RenewInterval)
	defer cancel()
	s.round(ctx)
	for _, w := range s.watches {
		s.end(ctx, w, "the replica stops")
	}
}

// send ignores a failure, because the counts of the next update tell the watcher what it has missed.
func (s *Server) send(ctx context.Context, watch string, update Update) {
	ctx, cancel := context.WithTimeout(ctx, RenewInterval)
	defer cancel()
	update.Version, update.ID, update.Replica = store.FormatVersion, s.id, s.replica
	var data bytes.Buffer
	if err := display.JSONLines(&data).Encode(update); err == nil {
		_ = s.topics.Publish(ctx, UpdateTopic(watch), data.Bytes())
	}
}
