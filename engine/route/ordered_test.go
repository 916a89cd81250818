package route

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// manualSource opens sessions that the test feeds, or fails with err.
type manualSource struct {
	Source
	session *broker.SessionQueue
	err     error
}

func (m *manualSource) Open(context.Context) (broker.Session, error) {
	m.session = broker.NewSessionQueue()
	return m.session, m.err
}

func (m *manualSource) expectDemand(t *testing.T, want broker.Demand) {
	t.Helper()
	if got, settled := m.session.TakeCommands(); got != want || len(settled) > 0 {
		t.Fatalf("the source got demand %+v and settlements %v, want %+v and none", got, settled, want)
	}
}

func receiveOne(t *testing.T, s broker.Session) *broker.Delivery {
	t.Helper()
	event, err := s.Receive(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return event.(broker.Received).Deliveries[0]
}

func openWithLimitOne(t *testing.T, o *orderedSource) broker.Session {
	s, _ := o.Open(t.Context())
	s.SetDemand(broker.Demand{Limit: 1})
	return s
}

// withWaitingRetry runs test on a session whose one delivery is put off for a minute.
func withWaitingRetry(t *testing.T, test func(*testing.T, *manualSource, *orderedSource, broker.Session)) {
	synctest.Test(t, func(t *testing.T) {
		inner := &manualSource{}
		o := &orderedSource{Source: inner}
		s := openWithLimitOne(t, o)
		inner.session.Deliver(&broker.Delivery{Tag: 7, Identity: message.Identity{1}, IdentityWithoutID: func() message.Identity { return message.Identity{2} }})
		receiveOne(t, s)
		s.Settle([]broker.Settlement{{Tag: 7, Action: broker.NakWithDelay, Delay: time.Minute}})
		inner.expectDemand(t, broker.Demand{KeepLock: true})
		test(t, inner, o, s)
	})
}

func TestOrderedRetryGetsTheSameDeliveryAfterItsDelay(t *testing.T) {
	withWaitingRetry(t, func(t *testing.T, inner *manualSource, _ *orderedSource, s broker.Session) {
		began := time.Now()
		d := receiveOne(t, s)
		if d.Tag != 7 || !d.Redelivered || d.ProgressKey != (message.Identity{2}) || time.Since(began) != time.Minute {
			t.Fatalf("got %+v after %s", d, time.Since(began))
		}
		inner.expectDemand(t, broker.Demand{Limit: 1})

		// This retry is scheduled while Receive waits.
		time.AfterFunc(time.Second, func() { s.Settle([]broker.Settlement{{Tag: 7, Action: broker.NakWithDelay, Delay: time.Second}}) })
		receiveOne(t, s)
		s.Settle([]broker.Settlement{{Tag: 7}})
		if _, settled := inner.session.TakeCommands(); len(settled) != 1 || settled[0].Action != broker.Ack {
			t.Errorf("the source got %v, want one ack", settled)
		}
	})
}

func TestOrderedRetryOutlastsItsSession(t *testing.T) {
	withWaitingRetry(t, func(t *testing.T, inner *manualSource, o *orderedSource, _ broker.Session) {
		s := openWithLimitOne(t, o)
		go func() { _, _ = s.Receive(t.Context()) }()
		time.Sleep(time.Minute - time.Second)
		inner.expectDemand(t, broker.Demand{KeepLock: true})
		time.Sleep(2 * time.Second)
		inner.expectDemand(t, broker.Demand{Limit: 1})
	})
}

func TestOrderedRetryIsForgottenAtAStopAndOnStandby(t *testing.T) {
	withWaitingRetry(t, func(t *testing.T, inner *manualSource, _ *orderedSource, s broker.Session) {
		s.SetDemand(broker.Demand{Stop: true})
		inner.expectDemand(t, broker.Demand{Stop: true})
	})
	withWaitingRetry(t, func(t *testing.T, inner *manualSource, o *orderedSource, _ broker.Session) {
		inner.err = &broker.OutageError{Cause: broker.Standby, Err: context.Canceled}
		_, _ = o.Open(t.Context())
		inner.err = nil
		openWithLimitOne(t, o)
		inner.expectDemand(t, broker.Demand{Limit: 1})
	})
}
