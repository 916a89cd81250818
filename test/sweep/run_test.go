//go:build chaos

package sweep

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// A message's subject decides whether the destination can route it.
const (
	goodSubject  = "in.good"  // always
	lateSubject  = "in.late"  // once the test has added its binding or subject
	neverSubject = "in.never" // never
)

const (
	// fillerID marks the messages with which the test fills a destination.
	fillerID = "filler"
	// overflowBatch is more than any source holds.
	overflowBatch = sourceStreamCapacity + 30
	inFlight      = 32
	// patience bounds a step. It is longer than all of a message's retries.
	patience     = time.Minute
	pollInterval = 100 * time.Millisecond
)

// run is one case on its brokers.
type run struct {
	sweepCase
	t           *testing.T
	rig         *rig.Rig
	source      source
	destination destination
	// routers has every process that was started. The last is the current one.
	routers []*rig.Router
	reloads int
	// room is how many messages the destination takes while the test keeps it full.
	room int
	// reading means that the application reads the destination whenever the test waits.
	reading bool
	// offered counts all that was published, and sent has what the source confirmed.
	offered int
	sent    []rig.Message
	arrived []rig.Message
}

func newRun(t *testing.T, node *brokers.Rabbit, c sweepCase) *run {
	// Each queue has a vhost of its own, so this rig's vhost is never dialled.
	r := &run{sweepCase: c, t: t, rig: rig.On(t, brokers.PrivateNATS(t, ""), &brokers.Vhost{Rabbit: node})}
	r.rig.NoRace = true
	r.rig.Output("--version") // builds the router before any queue can expire
	var queues []*userQueue
	queue := func(name string, s setup) *userQueue {
		queues = append(queues, newUserQueue(t, r.rig.NATS, node, name, s))
		return queues[len(queues)-1]
	}
	if c.from.isStream() {
		r.source = newStreamSource(t, r.rig, c.from)
	} else {
		r.source = &queueSource{userQueue: queue("in", c.from)}
	}
	if c.to.isStream() {
		r.destination = newStreamDestination(t, r.rig, c.to)
	} else {
		r.destination = queueDestination{queue("out", c.to)}
	}
	for _, q := range queues {
		q.declare()
	}
	r.writeRoutes()
	return r
}

func (r *run) writeRoutes() {
	file, outputBroker := "[brokers.nats]\nurl = '${NATS_URL}'\n", "nats"
	if table := r.source.brokerTable(); table != "" {
		file += "[brokers.source]\n" + table
	}
	if table := r.destination.brokerTable(); table != "" {
		file, outputBroker = file+"[brokers.destination]\n"+table, "destination"
	}
	main, other := r.destination.outputKeys()
	if r.require != "" {
		main, other = fmt.Sprintf("%s, require = %q", main, r.require), other+`, require = "accepted"`
	}
	// A reload replaces the route because drain_timeout differs.
	r.rig.Routes(file + fmt.Sprintf(`
		[routes.main]
		from = %s
		to.main = { broker = %q, %s, when = "subject == '%s'" }
		to.other = { broker = %[2]q, %[5]s, otherwise = true }
		retry = { attempts = 3, delays = [%q, "1s"] }
		in_flight = %d
		drain_timeout = "%dms"`,
		r.source.fromTable(), outputBroker, main, goodSubject, other, retryDelay, inFlight, 500+r.reloads))
}

// play takes the route through retries, a full destination, kills, and the limits of both sides.
func (r *run) play() error {
	for _, step := range []func() error{r.begin, r.flowWithRetries, r.holdAndInterrupt, r.reachDestinationLimit, r.finish} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) begin() error {
	r.routers = append(r.routers, r.rig.Start("main"))
	// The test is about to add a dead-letter exchange, and with one a TTL is no longer a risk.
	if err := r.await("the risk of a TTL to be logged", func() bool {
		return (r.from.limit != messageTTL || r.sourceIsReported()) && (r.to.limit != messageTTL || r.destinationIsReported())
	}); err != nil {
		return err
	}
	r.source.routerStarted()
	r.destination.routerStarted()
	r.reading = true
	return nil
}

// flowWithRetries sends small batches, so that a capped source passes on more failing messages than a capped retry queue holds.
func (r *run) flowWithRetries() error {
	for range 5 {
		if err := errors.Join(r.publish("first", lateSubject, 3), r.publish("first", neverSubject, 3), r.publish("first", goodSubject, 6)); err != nil {
			return err
		}
		if err := r.await("the good messages to arrive", func() bool {
			return !slices.ContainsFunc(r.account(nil).missing, isGood)
		}); err != nil {
			return err
		}
	}
	return nil
}

const whileFull = "full"

func sentWhileFull(id string) bool { return strings.HasPrefix(id, whileFull+"-") }

func (r *run) holdAndInterrupt() error {
	r.reading = false
	r.room = r.destination.fill()
	r.destination.routeLateMessages()
	holds := r.holds()
	if err := r.publish(whileFull, goodSubject, inFlight); err != nil {
		return err
	}
	for i := range r.interruptions() {
		if err := r.awaitHold(holds); err != nil {
			return err
		}
		var err error
		holds, err = r.interrupt(i == 0)
		if err != nil {
			return err
		}
	}
	if err := r.awaitHold(holds); err != nil {
		return err
	}
	backlog := inFlight
	if r.from.limit.isLength() {
		backlog = overflowBatch
	}
	if err := r.publish(whileFull, goodSubject, backlog); err != nil {
		return err
	}
	// The destination stays full while the source's time limit passes, and while the retries fall due at a full source.
	time.Sleep(retryDelay)
	return nil
}

// interruptions is enough to use up the deliveries of a source that counts them.
func (r *run) interruptions() int {
	switch {
	case !r.from.countsDeliveries():
		return 2
	case r.from.isStream():
		return deliveries + 1
	default:
		return redeliveries + 2
	}
}

// makeRoomForOne lets the next router deliver one message. It then opens its window, so the next kill costs many messages a delivery.
func (r *run) makeRoomForOne() error {
	err := r.read()
	for range r.room - 1 {
		r.destination.addFiller()
	}
	return err
}

// interrupt kills the holding router, publishes while it is down, and starts it again.
// It returns the number of holds that were logged before the route began anew.
func (r *run) interrupt(first bool) (holds int, err error) {
	if r.from.kind == autoDelete {
		holds = r.holds()
		return holds, errors.Join(r.reload(), r.publish(whileFull, goodSubject, 2))
	}
	r.router().Kill()
	holds = r.holds()
	if r.from.countsDeliveries() {
		if err := r.makeRoomForOne(); err != nil {
			return holds, err
		}
	}
	if r.from.limit == maxDeliver {
		time.Sleep(ackWait) // how long the router is down, so that what it held is delivered first
	}
	if err := r.publish(whileFull, goodSubject, 2); err != nil {
		return holds, err
	}
	if first {
		if err := r.await("the router's consumer to expire", r.source.positionExpired); err != nil {
			return holds, err
		}
	}
	r.start()
	if first && r.from.limit == inactiveThreshold {
		// The source may have nothing left to hold, and an interest stream keeps nothing until its consumer is back.
		r.router().WaitForLog("route flowing")
		err = r.publish(whileFull, goodSubject, 2)
	}
	return holds, err
}

// reload stands in for a kill where the source is auto-delete, which the user has told to go with its consumer.
func (r *run) reload() error {
	r.reloads++
	r.writeRoutes()
	r.router().Signal(syscall.SIGHUP)
	return r.await("the reload", func() bool { return rig.CountLog(r.log(), "route stopped") >= r.reloads })
}

// reachDestinationLimit lets the route flow into a destination that nobody reads.
func (r *run) reachDestinationLimit() error {
	if err := r.read(); err != nil {
		return err
	}
	r.destination.restoreLimit()
	if !r.to.limit.isLength() && !r.to.limit.isMessageAge() {
		return nil
	}
	// A message that arrived before the TTL was back would never expire, and nor would those behind it.
	if r.to.limit == messageTTL {
		if err := r.read(); err != nil {
			return err
		}
	}
	var failed error
	until := len(r.sent) + 3*capacity
	err := r.await("the destination to reach its limit", func() bool {
		if len(r.sent) < until {
			failed = r.publish("unread", goodSubject, 5)
		}
		return failed != nil || r.destination.limitReached()
	})
	return errors.Join(failed, err)
}

// finish interrupts the route once more while it flows, and waits until every message has come to rest.
func (r *run) finish() error {
	r.reading = true
	if err := errors.Join(r.read(), r.publish("last", goodSubject, 10)); err != nil {
		return err
	}
	if r.from.kind == autoDelete {
		if err := r.reload(); err != nil {
			return err
		}
	} else {
		r.router().Kill()
		r.start()
	}
	return r.awaitRest()
}

// awaitRest waits until no message is on its way, and a source stream's discards have been reported.
func (r *run) awaitRest() error {
	var looked time.Time
	return r.await("every message to come to rest", func() bool {
		if time.Since(looked) < time.Second { // listing parked messages starts a process
			return false
		}
		looked = time.Now()
		a := r.account(r.rig.Parked())
		return len(a.missing) == 0 && (!r.from.isStream() || r.incidentsCover(a.sourceDiscarded))
	})
}

func isGood(m rig.Message) bool { return m.Subject == goodSubject }

func (r *run) router() *rig.Router { return r.routers[len(r.routers)-1] }

func (r *run) start() { r.routers = append(r.routers, r.rig.Start()) }

// log returns what all the routers have printed.
func (r *run) log() string {
	var all strings.Builder
	for _, router := range r.routers {
		all.WriteString(router.Log())
	}
	return all.String()
}

func (r *run) holds() int { return rig.CountLog(r.log(), "route holding") }

// awaitHold sends a message each second, because a quorum queue that is nearly full can take all that the route had.
func (r *run) awaitHold(before int) error {
	var failed error
	sent := time.Now()
	err := r.await("the route to hold", func() bool {
		if time.Since(sent) > time.Second && r.from.countsDeliveries() {
			failed, sent = r.publish(whileFull, goodSubject, 1), time.Now()
		}
		return failed != nil || r.holds() > before
	})
	return errors.Join(failed, err)
}

// publish sends n messages, whose ids name the step and the subject.
func (r *run) publish(step, subject string, n int) error {
	messages := make([]rig.Message, n)
	for i := range messages {
		r.offered++
		id := fmt.Sprintf("%s-%s-%d", step, strings.TrimPrefix(subject, "in."), r.offered)
		messages[i] = rig.Message{ID: id, Subject: subject, Body: fmt.Appendf(nil, `{"id":%q}`, id)}
	}
	confirmed, err := r.source.publish(messages)
	r.sent = append(r.sent, confirmed...)
	return err
}

func (r *run) read() error {
	messages, err := r.destination.read()
	r.arrived = append(r.arrived, slices.DeleteFunc(messages, func(m rig.Message) bool { return m.ID == fillerID })...)
	return err
}

// await returns an error instead of ending the test, so that a case that stalls still gets its account.
func (r *run) await(what string, done func() bool) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(pollInterval) {
		if r.reading {
			if err := r.read(); err != nil {
				return err
			}
		}
		if done() {
			return nil
		}
	}
	return fmt.Errorf("waited %s for %s", patience, what)
}
