package deadletters

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

func onBoth(t *testing.T, test func(t *testing.T, s side, r *rig.Rig, a *app)) {
	t.Parallel()
	for _, s := range sides {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			test(t, s, r, s.start(t, r))
		})
	}
}

func TestExactlyTheFailuresAreParkedAndOneRedriveDeliversThem(t *testing.T) {
	onBoth(t, func(t *testing.T, s side, r *rig.Rig, a *app) {
		// What the killed router held on NATS comes again after ack_wait.
		r.Routes(rig.Brokers + strings.Replace(recipe(t, s.recipe), "dead_letters_of", `ack_wait = "3s", dead_letters_of`, 1))
		sent := rig.Messages("m", 10_000, 64)
		router := r.Start(route)
		s.publish(r, sent[:5000])
		router.WaitForLog("message parked")
		router.Kill()
		s.publish(r, sent[5000:])
		a.await(t, 9000, 1000)
		router = r.Start(route)
		r.WaitForParked(1000)
		router.Stop()

		var want, got []rig.Message
		for i := 0; i < len(sent); i += 10 {
			want = append(want, rig.Message{ID: sent[i].ID})
		}
		parked := r.Parked()
		for _, p := range parked {
			got = append(got, rig.Message{ID: p.MessageID})
			if p.Reason != s.reason || p.Subject != "orders.new" {
				t.Fatalf("parked: %+v", p)
			}
		}
		rig.ExactlyOnce(t, want, got)
		rig.Contains(t, r.Show(parked[0]), s.death, `"id": "`+parked[0].MessageID+`"`)

		a.fix()
		rig.Contains(t, r.Output("redrive", "--all"), "1000 delivered")
		a.await(t, 10_000, 1000)
		rig.Contains(t, r.Output("parked"), "No parked messages")
		if s.name == "rabbit" {
			rig.ExactlyOnce(t, sent, r.DrainQueue("sibling"))
		}
	})
}

// policy is the recipe less its source and output, so that it serves either broker.
func policy(t *testing.T) string {
	text, _, _ := strings.Cut(recipe(t, policyRecipe), "from =")
	return text
}

func TestPolicyRetriesTwiceThenParks(t *testing.T) {
	onBoth(t, func(t *testing.T, s side, r *rig.Rig, a *app) {
		r.NoRace = true
		r.AddGuest("guests/examples/policy")
		_, keys, _ := strings.Cut(recipe(t, s.recipe), "\n")
		r.Routes(rig.Brokers + policy(t) + keys)
		r.Start(route)
		s.publish(r, rig.Messages("m", 2, 64))
		parked := r.WaitForParked(1)
		if p := parked[0]; len(parked) != 1 || p.MessageID != "m-0" || p.Reason != s.reason || p.Attempts != 3 {
			t.Fatalf("parked: %+v", parked)
		}
		rig.Contains(t, r.Show(parked[0]), strings.Split(s.death, ", count")[0])
		a.mu.Lock()
		deaths := a.failed["m-0"]
		a.mu.Unlock()
		if len(deaths) != 3 || deaths[1].Sub(deaths[0]) < time.Second || deaths[2].Sub(deaths[1]) < 2*time.Second {
			t.Fatalf("it died at %v", deaths)
		}

		// A redrive starts the count again.
		r.Output("redrive", "--all")
		r.WaitForParked(1)
		a.mu.Lock()
		defer a.mu.Unlock()
		if n := len(a.failed["m-0"]); n != 6 {
			t.Errorf("it died %d times in all, want 6", n)
		}
	})
}

func TestCountOutlastsAnotherRouteOnTheWayBack(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.NoRace = true
	startOnNATS(t, r, jetstream.LimitsPolicy, jetstream.Msg.Nak)
	r.AddGuest("guests/examples/policy")
	r.Routes(rig.Brokers + policy(t) + `
		from = { broker = "nats", stream = "ORDERS", dead_letters_of = "billing" }
		to.detour = { broker = "rabbit", queue = "detour", create = true }
		[routes.home]
		from = { broker = "rabbit", queue = "detour" }
		to.home = { broker = "nats", subject = "redo.billing" }`)
	r.Start(route, "home")
	r.PublishNATS("orders.new", rig.Messages("m", 1, 64))
	if p := r.WaitForParked(1)[0]; p.Attempts != 3 {
		t.Errorf("parked: %+v", p)
	}
}

func TestWhatEachRetentionKeeps(t *testing.T) {
	t.Parallel()
	endings := map[string]func(jetstream.Msg) error{
		"max_deliveries":     jetstream.Msg.Nak,
		"terminated: no VAT": func(m jetstream.Msg) error { return m.TermWithReason("no VAT") },
	}
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy, jetstream.WorkQueuePolicy} {
		for ending, fail := range endings {
			t.Run(retention.String()+" "+ending, func(t *testing.T) {
				t.Parallel()
				r := rig.New(t)
				startOnNATS(t, r, retention, fail)
				r.Routes(rig.Brokers + recipe(t, jetStreamRecipe))
				deletes := retention != jetstream.LimitsPolicy
				if warned := strings.Contains(r.Output("check", "--live"), "parked without its body"); warned != deletes {
					t.Errorf("check --live warns: %t", warned)
				}
				r.Start(route).Stop()
				r.PublishNATS("orders.new", rig.Messages("m", 1, 64))
				awaitAdvisory(t, r)
				r.Start(route)
				p := r.WaitForParked(1)[0]
				rig.Contains(t, p.Detail, ending)
				gone := deletes && ending != "max_deliveries"
				if body := r.Show(p, "--body"); (body == "") != gone || strings.Contains(p.Detail, "body is gone") != gone {
					t.Fatalf("the body is %q: %s", body, p.Detail)
				}
				if gone {
					rig.Contains(t, r.Command("redrive", "--all").Stderr, "has no body to send")
					r.WaitForParked(1)
				}
			})
		}
	}
}

func awaitAdvisory(t *testing.T, r *rig.Rig) {
	name, err := r.JetStream().StreamNameBySubject(t.Context(), "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.ORDERS.billing")
	rig.Must(t, err)
	r.WaitForStream(name, 1)
}

func TestLaterMessageAtAReusedSequenceIsNotTaken(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	startOnNATS(t, r, jetstream.LimitsPolicy, jetstream.Msg.Nak)
	r.Routes(rig.Brokers + recipe(t, jetStreamRecipe))
	r.Start(route).Stop()
	r.PublishNATS("orders.new", rig.Messages("m", 1, 64))
	awaitAdvisory(t, r)
	rig.Must(t, r.JetStream().DeleteStream(t.Context(), "ORDERS"))
	r.CreateStream("ORDERS", "orders.>")
	r.PublishNATS("orders.new", rig.Messages("unrelated", 1, 64))
	r.Start(route)
	rig.Contains(t, r.WaitForParked(1)[0].Detail, "body is gone")
}

func TestAnotherStreamMayCaptureSomeAdvisoriesAndAPrivateSubjectSparesOtherConsumers(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("THEIRS", "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>")
	a := startOnNATS(t, r, jetstream.LimitsPolicy, func(m jetstream.Msg) error {
		if m.Headers().Get(jetstream.MsgIDHeader) == "m-10" {
			return m.Term()
		}
		return m.Nak()
	})
	r.Routes(rig.Brokers + recipe(t, privateSubjectRecipe))
	r.Start(route)
	r.PublishNATS("orders.new", rig.Messages("m", 11, 64))
	r.WaitForParked(2)
	a.fix()
	r.Output("redrive", "--all")
	a.await(t, 11, 1)
	other, err := r.JetStream().CreateConsumer(t.Context(), "ORDERS", jetstream.ConsumerConfig{FilterSubject: "orders.>"})
	rig.Must(t, err)
	if n := other.CachedInfo().NumPending; n != 11 {
		t.Errorf("another consumer would get %d messages, want 11", n)
	}
}

func TestMessageWithNoDeathIsNotSentToTheDeadLetterQueue(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateQueue("billing.dead")
	r.Routes(rig.Brokers + recipe(t, rabbitRecipe))
	r.Start(route)
	r.PublishQueue("billing.dead", rig.Messages("plain", 1, 64))
	rig.Contains(t, r.WaitForParked(1)[0].Detail, "no x-death")
	rig.Contains(t, r.Command("redrive", "--all").Stdout, "0 delivered, 1 parked")
	rig.Contains(t, r.Output("parked"), "bad_address")
}
