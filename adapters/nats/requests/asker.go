package requests

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"sync"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
	"wasmrouter/internal/mailbox"
)

// idBase is the base in which a request's id ends its reply subject.
const idBase = 36

// asker sends an Output's requests on one connection.
type asker struct {
	*Output
	conn    *natsconn.Conn
	sub     *natsconn.Subscription
	handler broker.AnswerHandler
	// inbox begins every reply subject, and ends in a dot.
	inbox      string
	sent       *sentRequests
	denied     *mailbox.Box[string]
	watcher    sync.WaitGroup
	ackWarning rate.Sometimes
}

// Ask implements broker.Asker.
func (a *asker) Ask(q broker.Question) *broker.RequestFailure {
	if a.sub.Lifetime.Err() != nil {
		return &broker.RequestFailure{Outcome: broker.ConnectionLost, Summary: a.sub.Err().Error()}
	}
	m := *q.Job.Message
	m.Properties.ReplyTo = ""
	header, tooLarge := natswire.Encode(&m, "")
	if tooLarge != nil {
		return headersTooLarge(broker.RequestTooLarge)
	}
	a.sent.add(q)
	msg := &natsgo.Msg{Subject: q.Job.Address, Reply: a.inbox + strconv.FormatUint(q.ID, idBase), Header: header, Data: m.Body}
	failure := publish(a.conn, msg, broker.RequestTooLarge)
	if failure != nil {
		a.sent.remove(q.ID)
	}
	return failure
}

func (a *asker) onAnswer(msg *natsgo.Msg) {
	if stream, ok := ackingStream(msg); ok {
		// A server gets the request as well, so its answer may still come.
		a.ackWarning.Do(func() {
			a.log.Warn("stream captures requests", "output", a.conf.Key, "stream", stream, "fix", "take the subject out of the stream")
		})
		return
	}
	id, err := strconv.ParseUint(msg.Subject[len(a.inbox):], idBase, 64)
	if err != nil {
		id = 0
	}
	a.sent.remove(id)
	if natswire.IsNoResponders(msg) {
		a.handler.Failed(id, &broker.RequestFailure{Outcome: broker.NoResponder, Summary: "no server subscribes to its subject"})
		return
	}
	m, failure := read(msg, natswire.DecodeAnswer)
	if failure != nil {
		a.handler.Failed(id, failure)
		return
	}
	a.handler.Answer(id, m)
}

// ackingStream returns the stream's name if msg is JetStream's answer to a publish, whether that stored it or not.
// Nothing but its form shows that: it has no header, and no field that an ack does not have.
func ackingStream(msg *natsgo.Msg) (name string, ok bool) {
	if msg.Header != nil || !bytes.HasPrefix(msg.Data, []byte(`{"stream":`)) && !bytes.HasPrefix(msg.Data, []byte(`{"error":{"code":`)) {
		return "", false
	}
	var ack struct {
		Error     *jetstream.APIError `json:"error"`
		Stream    string              `json:"stream"`
		Sequence  *uint64             `json:"seq"`
		Domain    string              `json:"domain"`
		Duplicate bool                `json:"duplicate"`
		Value     string              `json:"val"`
	}
	decoder := json.NewDecoder(bytes.NewReader(msg.Data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&ack)
	return ack.Stream, err == nil && ack.Stream != "" && ack.Sequence != nil
}

// watch runs until the subscription ends.
func (a *asker) watch() {
	for {
		select {
		case <-a.sub.Lifetime.Done():
			a.handler.Lost(a.sub.Err())
			return
		case <-a.denied.Ready():
			a.failDenied(a.denied.Take())
		}
	}
}

func (a *asker) failDenied(subjects []string) {
	slices.Sort(subjects)
	for _, id := range a.sent.takeSentTo(subjects) {
		a.handler.Failed(id, &broker.RequestFailure{Outcome: broker.ConnectionLost,
			Summary: "NATS denies this user the subject of " + a.conf.Key + ": allow it in the user's publish permissions"})
	}
}

// Close implements broker.Asker.
func (a *asker) Close() {
	a.sub.Close()
	a.watcher.Wait()
}
