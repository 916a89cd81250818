package delivery

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

var (
	confirm = broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent}
	nack    = broker.Declined(broker.Nacked, "full")
)

// script drives a machine with one output, step by step.
type script struct {
	*Machine
	t    testing.TB
	now  time.Time
	tags uint64
	// events wait for the next step. started and settlements collect the effects of all steps.
	events      []Event
	started     []*send
	settlements []broker.Settlement
}

func newScript(t testing.TB, options Options) *script {
	address, err := expr.ParseTemplate("out", expr.SubjectSyntax)
	if err != nil {
		t.Fatal(err)
	}
	rules := &config.Rules{
		Name: "r", Outputs: []config.OutputRule{{Name: "out", Address: address}}, Attempts: 3, Delays: []time.Duration{time.Second, time.Minute},
		InFlight: 100, DrainTimeout: 25 * time.Second,
	}
	return &script{Machine: New(rules, options), t: t, now: time.Unix(0, 0), events: []Event{SessionOpened{}}}
}

func (s *script) tell(events ...Event) { s.events = append(s.events, events...) }

func (s *script) step() *Effects {
	before := s.lastID
	effects := s.Step(s.now, s.events...)
	s.events = nil
	for id := before + 1; id <= s.lastID; id++ {
		s.started = append(s.started, s.inFlight[id])
	}
	s.settlements = append(s.settlements, effects.Settlements...)
	return effects
}

// deliver passes on a delivery that has so many messages for the output.
func (s *script) deliver(d broker.Delivery, parts int) {
	s.tags++
	d.Tag, d.Message = s.tags, cmp.Or(d.Message, &message.Message{})
	messages := slices.Repeat([]pipeline.Outgoing{{Job: broker.Job{Message: d.Message, Identity: d.Identity}}}, parts)
	for i := 0; parts > 1 && i < parts; i++ {
		messages[i].Part.Key, messages[i].Job.Identity[15] = broker.PartKey(i+1), byte(i+1)
	}
	s.tell(Received{Results: []*pipeline.Result{{
		Delivery: &d, Attempts: d.Progress.Attempts, MaybeSent: d.Redelivered, Outputs: []pipeline.Output{{Messages: messages}},
	}}})
}

// take steps the machine, and returns the sends that it has started since the last call.
func (s *script) take() []*send {
	s.step()
	sends := s.started
	s.started = nil
	return sends
}

// sent is take, and checks how many they are.
func (s *script) sent(want int) []*send {
	s.t.Helper()
	sends := s.take()
	if len(sends) != want {
		s.t.Fatalf("%d sends were started, want %d", len(sends), want)
	}
	return sends
}

func (s *script) answer(sends []*send, e broker.Evidence) {
	for _, one := range sends {
		s.tell(answerTo(one, e))
	}
	s.step()
}

func answerTo(s *send, e broker.Evidence) Event {
	if s.destination.kind == toOutput {
		return Published{Results: []broker.Result{{Job: &s.job, Evidence: e}}}
	}
	return TaskAnswered{ID: s.job.ID, Evidence: e}
}

func (s *script) wantLimit(want int) {
	s.t.Helper()
	if got := s.step().Demand; got != (broker.Demand{Limit: want, Share: got.Share}) {
		s.t.Fatalf("the demand is %+v, want a limit of %d", got, want)
	}
}

func (s *script) wantSettled(how broker.Disposition, want uint64) {
	s.t.Helper()
	if s.stats.Settled[how] != want {
		s.t.Errorf("want %d %s, and the stats are %+v", want, how, s.stats)
	}
}
