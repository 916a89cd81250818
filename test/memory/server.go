// Package memory has a broker and a store that live in the test's process, with faults that a
// test can switch on. They pass the suites of test/contract, as the real adapters do. They open
// no socket and no file, so they work under testing/synctest.
package memory

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// Kind says which broker a Queue behaves like.
type Kind uint8

const (
	// RabbitQueue keeps every publish, and retries a message by copying it to a retry queue.
	RabbitQueue Kind = iota
	// Stream numbers its messages, stores a resend once, and keeps a message while it waits for a retry. It has one consumer.
	Stream
)

// Fault is what is wrong with the link between a Server and its clients.
type Fault uint8

const (
	// NoFault is a link that works.
	NoFault Fault = iota
	// Down ends every session and refuses new ones. Publishes that await their answer become ambiguous.
	Down
	// LosePublishes discards publishes before the server sees them.
	LosePublishes
	// LoseAnswers lets the server store publishes, and discards its answers.
	LoseAnswers
)

var errDown = &broker.OutageError{Cause: broker.Unreachable, Err: errors.New("the in-memory server is down")}

// Server has queues and streams, which outlast the Brokers that connect to it. It is safe for concurrent use.
type Server struct {
	mu sync.Mutex
	// changed is closed and replaced whenever a session or an output may have something to do.
	changed chan struct{}
	// queues is indexed by name, and bindings by address.
	queues, bindings map[string]*Queue
	fault            Fault
	latency          time.Duration
	// disconnects counts the times that all connections were lost.
	disconnects int
}

// NewServer returns a server with no queues, which answers a publish after a millisecond.
func NewServer() *Server {
	return &Server{changed: make(chan struct{}), queues: map[string]*Queue{}, bindings: map[string]*Queue{}, latency: time.Millisecond}
}

// update runs change under the lock, and then wakes the sessions and outputs.
func (s *Server) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.notify()
}

func (s *Server) notify() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// SetFault replaces the link's fault.
func (s *Server) SetFault(f Fault) {
	s.update(func() {
		s.fault = f
		if f == Down {
			s.disconnects++
		}
	})
}

// SetLatency sets how long the answer to a publish takes.
func (s *Server) SetLatency(d time.Duration) { s.update(func() { s.latency = d }) }

// Declare creates a queue or a stream, which takes what is published to its name.
func (s *Server) Declare(name string, kind Kind) *Queue {
	q := &Queue{server: s, name: name, kind: kind, sequences: map[string]uint64{}}
	s.update(func() { s.queues[name], s.bindings[name] = q, q })
	return q
}

// Queue is a queue or a stream.
type Queue struct {
	server *Server
	name   string
	kind   Kind

	// The server's lock guards the rest.
	capacity int
	// ready waits for a session, in the order of arrival.
	ready []*stored
	// unsettled counts the messages that sessions have, and retrying those that wait for their delay.
	unsettled, retrying int
	deadLettered        []*message.Message
	lastSequence        uint64
	// sequences has the sequence of each duplicate key that a stream has seen.
	sequences map[string]uint64
}

// stored is a message in a Queue.
type stored struct {
	message     *message.Message
	identity    message.Identity
	sequence    uint64
	redelivered bool
	// progress is what a copy from a retry queue carries.
	progress broker.Progress
}

// Bind makes the queue take what is published to another address too.
func (q *Queue) Bind(address string) { q.server.update(func() { q.server.bindings[address] = q }) }

// SetCapacity sets the number of messages at which the queue refuses publishes. With 0 it has no limit.
func (q *Queue) SetCapacity(n int) { q.server.update(func() { q.capacity = n }) }

// Add stores messages as another application's publishes would, whatever the fault and the capacity.
func (q *Queue) Add(messages ...*message.Message) {
	q.server.update(func() {
		for _, m := range messages {
			q.add(*m)
		}
	})
}

// Contents is a Queue at one moment.
type Contents struct {
	// Ready are the messages that wait to be delivered, oldest first.
	Ready               []*message.Message
	Unsettled, Retrying int
	// DeadLettered are the messages that a session rejected.
	DeadLettered []*message.Message
}

// Contents looks at the queue, whatever the fault.
func (q *Queue) Contents() Contents {
	q.server.mu.Lock()
	defer q.server.mu.Unlock()
	c := Contents{Unsettled: q.unsettled, Retrying: q.retrying, DeadLettered: slices.Clone(q.deadLettered)}
	for _, m := range q.ready {
		c.Ready = append(c.Ready, m.message)
	}
	return c
}

// The methods below need the server's lock.

func (q *Queue) add(m message.Message) {
	m.Origin = q.name
	q.lastSequence++
	identity := message.ContentIdentity(q.name, &m)
	if q.kind == Stream {
		sum := sha256.Sum256(fmt.Appendf(nil, "%s %d", q.name, q.lastSequence))
		identity = message.Identity(sum[:])
	}
	q.ready = append(q.ready, &stored{message: &m, identity: identity, sequence: q.lastSequence})
}

// publish stores a job's message, and returns the server's answer.
func (q *Queue) publish(job *broker.Job) broker.Evidence {
	e := broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent, Level: config.Stored}
	if sequence, seen := q.sequences[job.Key()]; seen {
		e.Stream, e.Sequence, e.Duplicate = q.name, sequence, true
		return e
	}
	if q.capacity > 0 && len(q.ready)+q.unsettled >= q.capacity {
		return broker.Declined(broker.Nacked, q.name+" is full")
	}
	m := *job.Message
	m.Subject = job.Address
	q.add(m)
	if q.kind == Stream {
		e.Stream, e.Sequence = q.name, q.lastSequence
		q.sequences[job.Key()] = q.lastSequence
	}
	return e
}

// addAfter makes a message ready once a retry's delay is over.
func (q *Queue) addAfter(delay time.Duration, m *stored) {
	q.retrying++
	time.AfterFunc(delay, func() {
		q.server.update(func() {
			q.retrying--
			q.ready = append(q.ready, m)
		})
	})
}
