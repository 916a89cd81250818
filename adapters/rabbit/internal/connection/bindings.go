package connection

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/config"
)

// OwnerArgument is the argument by which the router knows its bindings. Its value is a BindingSet's id. Arguments are
// part of a binding's identity, so removing one set touches no other set and nobody else's binding with the same key.
// A headers exchange ignores an argument that begins with "x-".
const OwnerArgument = "x-router-owner"

// maxRecords bounds how many records are read at once.
const maxRecords = 256

// BindingSet is the bindings that one routes file gives one queue.
//
// AMQP cannot list bindings. So each set that is bound has a record, which is a message in a queue of the router's, and
// each replica that runs with a set claims it, as a consumer of an auto-delete queue. A replica removes the sets
// of earlier files once nobody claims them. If a record is lost, its bindings stay.
type BindingSet struct {
	Queue    string
	Bindings []config.Binding

	client     *Client
	deployment string
	// unclaimedSince has, by its id, when RemoveEarlier first found each earlier set unclaimed.
	unclaimedSince map[string]time.Time
}

// bindingRecord is the body of a record.
type bindingRecord struct {
	Bindings []config.Binding `json:"bindings"`
	// Loaded is when the set's file was read.
	Loaded time.Time `json:"loaded"`
}

// setState is what this process knows of a set.
type setState uint8

const (
	notRecorded setState = iota
	recorded
	// unrecordable means that the broker refuses the record. The bindings then have no argument, and are never removed.
	unrecordable
	// replaced means that the queue's source runs with another set since a reload.
	replaced
)

// BindingSet returns nil for a queue that does not have `create`.
func (cl *Client) BindingSet(deployment, queue string) *BindingSet {
	declared, ok := cl.declaredQueue(queue)
	if !ok {
		return nil
	}
	return &BindingSet{Queue: queue, Bindings: declared.Bindings, client: cl, deployment: deployment, unclaimedSince: map[string]time.Time{}}
}

// setOf returns the set of a record.
func (s *BindingSet) setOf(r bindingRecord) *BindingSet {
	return &BindingSet{Queue: s.Queue, Bindings: r.Bindings, client: s.client, deployment: s.deployment}
}

// id does not depend on the order of the keys. It is also the name of the queue that replicas claim the set on.
func (s *BindingSet) id() string {
	sorted := slices.SortedFunc(slices.Values(s.Bindings), func(a, b config.Binding) int {
		return cmp.Or(cmp.Compare(a.Exchange, b.Exchange), cmp.Compare(a.RoutingKey, b.RoutingKey))
	})
	text := strconv.AppendQuote(nil, s.Queue)
	for _, b := range sorted {
		text = strconv.AppendQuote(strconv.AppendQuote(text, b.Exchange), b.RoutingKey)
	}
	sum := sha256.Sum256(text)
	return fmt.Sprintf("router.%s.keys.%x", s.deployment, sum[:12])
}

func (s *BindingSet) recordQueue() string {
	prefix := "router." + s.deployment + ".bindings."
	if len(prefix)+len(s.Queue) > amqpwire.MaxShortString {
		return fmt.Sprintf("%s%x", prefix, sha256.Sum256([]byte(s.Queue)))
	}
	return prefix + s.Queue
}

func (s *BindingSet) state() setState {
	t := s.client.topology
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sets[s.id()]
}

// setState leaves a replaced set as it is.
func (s *BindingSet) setState(state setState) {
	t, id := s.client.topology, s.id()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sets[id] != replaced {
		t.sets[id] = state
	}
}

// markRunning notes that the queue's source runs with this set, and marks the set that it ran with before as replaced.
func (s *BindingSet) markRunning() {
	t, id := s.client.topology, s.id()
	t.mu.Lock()
	defer t.mu.Unlock()
	if earlier, ok := t.running[s.Queue]; ok && earlier != id {
		t.sets[earlier] = replaced
	}
	if t.sets[id] == replaced {
		t.sets[id] = notRecorded
	}
	t.running[s.Queue] = id
}

// IsUnrecordable reports whether the broker has refused to keep a record of the set.
func (s *BindingSet) IsUnrecordable() bool { return s.state() == unrecordable }

// mayBeHashWeight reports whether a key may be a weight on a consistent-hash exchange. Such an
// exchange forgets a queue when any of its bindings is removed, so the router removes none.
func mayBeHashWeight(key string) bool {
	_, err := strconv.ParseUint(key, 10, 64)
	return err == nil
}

func (s *BindingSet) bind(ctx context.Context, b config.Binding) error {
	var arguments amqp.Table
	if !s.IsUnrecordable() && !mayBeHashWeight(b.RoutingKey) {
		arguments = amqp.Table{OwnerArgument: s.id()}
	}
	if err := s.client.WithChannel(ctx, func(ch *amqp.Channel) error { return ch.QueueBind(s.Queue, b.RoutingKey, b.Exchange, false, arguments) }); err != nil {
		return fmt.Errorf("binding queue %q to exchange %q: %w", s.Queue, b.Exchange, err)
	}
	return nil
}

func (s *BindingSet) bindAll(ctx context.Context) error {
	for _, b := range s.Bindings {
		if err := s.bind(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

func (s *BindingSet) checkAccess(ctx context.Context) error {
	return s.client.CheckOwnQueue(ctx, "router."+s.deployment+".bindings-probe")
}

// declareRecordQueue declares a classic queue, since that counts no deliveries.
func (s *BindingSet) declareRecordQueue(ctx context.Context) error {
	return s.client.DeclareQueue(ctx, s.recordQueue(), amqp.Table{
		amqp.QueueTypeArg: amqp.QueueTypeClassic,
		// A record that a policy drops must go nowhere, and not to the policy's dead-letter exchange.
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "router." + s.deployment + ".nowhere",
	})
}

// records returns the latest record of each set, of those that nobody else is reading at this moment. It deletes the
// other records, and those of the sets whose ids are in obsolete. Its error has the code NotFound if there is no queue of records.
func (s *BindingSet) records(ctx context.Context, obsolete []string) ([]bindingRecord, error) {
	var records []bindingRecord
	if err := s.client.WithChannel(ctx, func(ch *amqp.Channel) error { // closing the channel puts back what is not acked
		var tags []uint64
		for range maxRecords {
			d, ok, err := ch.Get(s.recordQueue(), false)
			if err != nil || !ok {
				return err
			}
			var r bindingRecord
			if json.Unmarshal(d.Body, &r) != nil {
				continue
			}
			switch i := s.setOf(r).indexIn(records); {
			case slices.Contains(obsolete, s.setOf(r).id()), i >= 0 && !r.Loaded.After(records[i].Loaded):
				err = ch.Ack(d.DeliveryTag, false)
			case i >= 0:
				err = ch.Ack(tags[i], false)
				records[i], tags[i] = r, d.DeliveryTag
			default:
				records, tags = append(records, r), append(tags, d.DeliveryTag)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return nil, err
	}
	return records, nil
}

func anyHas(records []bindingRecord, b config.Binding) bool {
	return slices.ContainsFunc(records, func(r bindingRecord) bool { return slices.Contains(r.Bindings, b) })
}

func (s *BindingSet) indexIn(records []bindingRecord) int {
	id := s.id()
	return slices.IndexFunc(records, func(r bindingRecord) bool { return s.setOf(r).id() == id })
}

// isCurrentIn reports whether the set has a record that puts it in the right order among
// the others. After a rollback it does not, since the record is from the file's first use.
func (s *BindingSet) isCurrentIn(records []bindingRecord) bool {
	i := s.indexIn(records)
	return i >= 0 && !slices.ContainsFunc(records, func(r bindingRecord) bool {
		return r.Loaded.After(records[i].Loaded) && r.Loaded.Before(s.client.loaded)
	})
}

var errRecordRefused = errors.New("the queue of records refused one")

// addRecord records the set, unless existing has a current record of it.
func (s *BindingSet) addRecord(ctx context.Context, existing []bindingRecord) error {
	if !s.isCurrentIn(existing) {
		if err := s.publishRecord(ctx); err != nil {
			return err
		}
	}
	s.setState(recorded)
	return nil
}

func (s *BindingSet) publishRecord(ctx context.Context) error {
	body, err := json.Marshal(bindingRecord{Bindings: s.Bindings, Loaded: s.client.loaded})
	if err != nil {
		return err
	}
	c, err := s.client.Publishing(ctx)
	if err == nil {
		err = c.Blocked()
	}
	if err != nil {
		return err
	}
	return c.WithChannel(ctx, func(ch *amqp.Channel) error {
		closes := ch.NotifyClose(make(chan *amqp.Error, 1))
		if err := ch.Confirm(false); err != nil {
			return err
		}
		confirm, err := ch.PublishWithDeferredConfirm("", s.recordQueue(), false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
		if err == nil && !confirm.Wait() {
			return closeReason(ch, closes, errRecordRefused)
		}
		return err
	})
}
