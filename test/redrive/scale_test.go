package redrive

import (
	"flag"
	"regexp"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/rig"
)

var records = flag.Int("records", 1_000_000, "how many messages BenchmarkManyParked parks")

// BenchmarkManyParked runs once, whatever b.N is. An older record stays parked.
// If that has their route and reason, a redrive has to remove its records one by one.
func BenchmarkManyParked(b *testing.B) {
	b.Run("other", func(b *testing.B) { measureStore(b, "other") })
	b.Run("same", func(b *testing.B) { measureStore(b, "main") })
}

func measureStore(b *testing.B, olderRoute string) {
	r := rig.New(b)
	r.NoRace = true
	lead := func(to string) {
		r.Routes(rig.Brokers + "[routes.main]\nfrom = " + rig.FromStream + "\nto.out = " + to)
	}
	lead(toNowhere)
	sample := rig.Messages("m", 1, 1024)
	park(r, sample)
	store := r.Stream(storeName)
	record, err := store.GetMsg(b.Context(), 1)
	rig.Must(b, err)
	rig.Must(b, store.Purge(b.Context()))
	fill := func(subject string, body []byte, n int) {
		for ; n > 0; n -= 10_000 {
			batch := make([]rig.Message, min(n, 10_000))
			for i := range batch {
				batch[i].Body = body
			}
			r.PublishNATS(subject, batch)
		}
	}
	older := regexp.MustCompile(`"parked_at":"\d+`).ReplaceAll(record.Data, []byte(`"parked_at":"2001`))
	fill(strings.Replace(record.Subject, ".main.", "."+olderRoute+".", 1), older, 1)
	var peak int64
	timed := func(command string) time.Duration {
		began := time.Now()
		process := r.Background(strings.Fields(command)...)
		peak = max(peak, process.WatchRSS())
		rig.Equal(b, command, process.Wait(), 0)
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

	lead(rig.ToStream)
	selector := ""
	if olderRoute == "main" {
		selector = " --since 1d"
	}
	b.ReportMetric(float64(*records)/timed("redrive --route main"+selector).Seconds(), "redrive-msg/s")
	b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
	rig.Equal(b, "redriven", r.StreamLength("OUT"), *records)

	rig.Must(b, r.JetStream().DeleteStream(b.Context(), "OUT"))
	fill("in.new", sample[0].Body, *records)
	began := time.Now()
	router := r.Start("main")
	r.WaitForStream("OUT", *records)
	b.ReportMetric(float64(*records)/time.Since(began).Seconds(), "live-msg/s")
	b.ReportMetric(0, "ns/op")
	router.Stop()
}
