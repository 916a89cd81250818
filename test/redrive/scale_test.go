package redrive

import (
	"flag"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/rig"
)

var records = flag.Int("records", 1_000_000, "how many messages BenchmarkParkingLot parks")

// BenchmarkParkingLot runs once, whatever b.N is. Behind an older record that
// stays, a redrive has to remove its records one by one.
func BenchmarkParkingLot(b *testing.B) {
	b.Run("oldest", func(b *testing.B) { measureLot(b, false) })
	b.Run("behind", func(b *testing.B) { measureLot(b, true) })
}

func measureLot(b *testing.B, behind bool) {
	r := rig.New(b)
	r.NoRace = true
	lead := func(to string) { r.Routes(rig.Brokers + "[routes.main]\nfrom = " + fromNATS + "\nto.out = " + to) }
	lead(toNowhere)
	sample := rig.Messages("m", 1, 1024)
	park(r, sample)
	store := stream(b, r, storeName)
	record, err := store.GetMsg(b.Context(), 1)
	must(b, err)
	must(b, store.Purge(b.Context()))
	fill := func(subject string, body []byte, n int) {
		for ; n > 0; n -= 10_000 {
			batch := make([]rig.Message, min(n, 10_000))
			for i := range batch {
				batch[i].Body = body
			}
			r.PublishNATS(subject, batch)
		}
	}
	if behind {
		fill(strings.Replace(record.Subject, ".main.", ".other.", 1), record.Data, 1)
	}
	var peak int64
	timed := func(command string) time.Duration {
		began := time.Now()
		process := r.Background(strings.Fields(command)...)
		peak = max(peak, process.WatchRSS())
		equal(b, command, process.Wait(), 0)
		return time.Since(began)
	}
	look := func(size string) {
		for unit, command := range map[string]string{"summary": "parked", "page": "parked list"} {
			b.ReportMetric(min(timed(command), timed(command), timed(command)).Seconds()*1000, unit+"-"+size+"-ms")
		}
	}
	fill(record.Subject, record.Data, 1000)
	look("1000")
	fill(record.Subject, record.Data, *records-1000)
	look("all")

	lead(toNATS)
	b.ReportMetric(float64(*records)/timed("redrive --route main").Seconds(), "redrive-msg/s")
	b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
	equal(b, "redriven", length(b, r, "OUT"), *records)

	must(b, r.JetStream().DeleteStream(b.Context(), "OUT"))
	fill("in.new", sample[0].Body, *records)
	began := time.Now()
	router := r.Start("main")
	r.WaitForStream("OUT", *records)
	b.ReportMetric(float64(*records)/time.Since(began).Seconds(), "live-msg/s")
	b.ReportMetric(0, "ns/op")
	router.Stop()
}
