package e2e

import (
	"testing"

	"wasmrouter/test/rig"
)

func TestEveryPairingCarriesBodiesUnchanged(t *testing.T) {
	t.Parallel()
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	sent := append(rig.Messages("m", 300, 100),
		rig.Message{ID: "empty"},
		rig.Message{ID: "binary", Body: everyByte},
		rig.Message{ID: "protocol", Body: []byte("NATS/1.0 503\r\n\r\nPING\r\n")},
		rig.Message{ID: "注文-1", Subject: "in.заказ", Body: []byte("\ufeffمرحبا\r\n")})
	for _, from := range sides {
		for _, to := range sides {
			t.Run(from.name+" to "+to.name, func(t *testing.T) {
				t.Parallel()
				r, router := start(t, route(from.from, to.to))
				from.publish(r, sent)
				to.wait(r, len(sent))
				router.Stop()
				rig.ExactlyOnce(t, sent, to.read(r))
				requireEmptySource(t, r, from)
			})
		}
	}
}

func TestFanOut(t *testing.T) {
	t.Parallel()
	r, router := start(t, route(onNATS.from, `{ broker = "rabbit", queue = "large", when = "body.amount > 1000", create = true }`,
		`to.eu = { broker = "nats", stream = "EU", subject = "eu.{origin}.{subject.3..}", when = 'subject startsWith "in.eu."', create = true }`,
		`to.rest = { broker = "rabbit", queue = "rest.{subject.2}", otherwise = true }`))
	r.CreateQueue("rest.us")
	both := rig.Message{ID: "both", Subject: "in.eu.a.b", Body: []byte(`{"amount":1001}`)}
	large := rig.Message{ID: "large", Subject: "in.us.a", Body: []byte(`{"amount":5000}`)}
	eu := rig.Message{ID: "eu", Subject: "in.eu.c", Body: []byte(`{"amount":1000}`)}
	rest := rig.Message{ID: "rest", Subject: "in.us.a", Body: []byte(`{}`)}
	broken := rig.Message{ID: "broken", Subject: "in.eu.a", Body: []byte(`{`)}
	r.PublishNATS("", []rig.Message{both, large, broken, eu, rest})
	r.WaitForQueue("large", 2)
	r.WaitForStream("EU", 2)
	r.WaitForQueue("rest.us", 1)
	r.WaitForParked(1)
	router.Stop()
	rig.ExactlyOnce(t, []rig.Message{both, large}, r.DrainQueue("large"))
	rig.ExactlyOnce(t, []rig.Message{rest}, r.DrainQueue("rest.us"))
	both.Subject, eu.Subject = "eu.IN.a.b", "eu.IN.c"
	rig.Equal(t, "stream EU", r.ReadStream("EU"), []rig.Message{both, eu})
	rig.Equal(t, "parked", rig.ReasonsOf(t, r.Parked()), map[string]string{"broken": "condition_failed"})
}

func TestNamesInOtherScripts(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + `
		[routes."заказы"]
		from = { broker = "nats", stream = "注文", subjects = ["注文.>"], create = true }
		to."出口" = { broker = "rabbit", queue = "طلبات", when = "body.ok", create = true }`)
	router := r.Start("заказы")
	sent := []rig.Message{{ID: "ναι", Body: []byte(`{"ok":true}`)}, {ID: "όχι", Body: []byte(`{"ok":false}`)}}
	r.PublishNATS("注文.新規", sent)
	r.WaitForQueue("طلبات", 1)
	r.WaitForParked(1)
	router.Stop()
	rig.ExactlyOnce(t, sent[:1], r.DrainQueue("طلبات"))
	rig.Contains(t, r.Output("parked", "list", "--route", "заказы"), "заказы", "unmatched", "注文.新規")
}

const backlog = 100_000

var directions = [][2]side{{onNATS, onRabbit}, {onRabbit, onNATS}}

// fill leaves a backlog of 1 KiB messages in the source, with no router running.
func fill(tb testing.TB, from, to side) (*rig.Rig, []rig.Message) {
	r := rig.New(tb)
	r.NoRace = true
	r.Routes(rig.Brokers + route(from.from, to.to))
	r.Start("main").Stop()
	sent := rig.Messages("m", backlog, 1024)
	from.publish(r, sent)
	return r, sent
}

func TestBacklogCrossesExactlyOnce(t *testing.T) {
	t.Parallel()
	for _, d := range directions {
		from, to := d[0], d[1]
		t.Run(from.name+" to "+to.name, func(t *testing.T) {
			t.Parallel()
			r, sent := fill(t, from, to)
			router := r.Start("main")
			to.wait(r, backlog)
			router.Stop()
			rig.ExactlyOnce(t, sent, to.read(r))
			requireEmptySource(t, r, from)
		})
	}
}

func BenchmarkBacklog(b *testing.B) {
	for _, d := range directions {
		from, to := d[0], d[1]
		b.Run(from.name+" to "+to.name, func(b *testing.B) {
			var peak int64
			for range b.N {
				b.StopTimer()
				r, _ := fill(b, from, to)
				b.StartTimer()
				router := r.Start("main")
				to.wait(r, backlog)
				peak = max(peak, router.PeakRSS())
				router.Stop()
			}
			b.ReportMetric(float64(peak)/(1<<20), "peak-RSS-MiB")
			b.ReportMetric(float64(b.N*backlog)/b.Elapsed().Seconds(), "msgs/s")
		})
	}
}
