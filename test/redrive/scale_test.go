package redrive

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/rig"
)

var records = flag.Int("records", 1_000_000, "how many messages BenchmarkManyParked parks")

// BenchmarkManyParked runs once, whatever b.N is. In "other" and "same" an older record stays
// parked. If that has their route and reason, a redrive has to remove its records one by one.
func BenchmarkManyParked(b *testing.B) {
	b.Run("queries", measureQueries)
	b.Run("other", func(b *testing.B) { measureStore(b, "other") })
	b.Run("same", func(b *testing.B) { measureStore(b, "main") })
}

func publishMany(r *rig.Rig, n int, message func(i int) rig.Message) {
	for first := 0; first < n; first += 10_000 {
		batch := make([]rig.Message, min(n-first, 10_000))
		for i := range batch {
			batch[i] = message(first + i)
		}
		r.PublishNATS("", batch)
	}
}

// stopwatch times commands whose words have no spaces, and keeps the most memory that any of them took.
type stopwatch struct {
	b    *testing.B
	r    *rig.Rig
	peak int64
}

func (s *stopwatch) once(command string) time.Duration {
	began := time.Now()
	process := s.r.Background(strings.Fields(command)...)
	s.peak = max(s.peak, process.WatchRSS())
	rig.Equal(s.b, command, process.Wait(), 0)
	return time.Since(began)
}

func (s *stopwatch) bestOfThree(command string) time.Duration {
	return min(s.once(command), s.once(command), s.once(command))
}

// measureQueries parks dead letters of 1 KiB with three causes in turn, and one of another route after every hundred.
func measureQueries(b *testing.B) {
	r := rig.New(b)
	r.NoRace = true
	route(r, rig.FromStream, toNowhere)
	r.Start("main").Stop()
	publishMany(r, *records, func(i int) rig.Message {
		if i%100 == 99 {
			return rig.ParkedDeadLetter("rare", i)
		}
		return rig.ParkedDeadLetter("main", i)
	})
	// Each query is shown to find its records, so that none is quick for having failed on them.
	run(b, r, "parked", 0, "order # has no lines", "customer # is not known")
	run(b, r, "parked --by body.shop --where body.order<700", 0, "100    6")

	commands := stopwatch{b: b, r: r}
	for unit, command := range map[string]string{"summary-ms": "parked", "last-page-ms": fmt.Sprint("parked list --after ", max(*records-100, 0))} {
		b.ReportMetric(commands.bestOfThree(command).Seconds()*1000, unit)
	}
	for unit, command := range map[string]string{
		"exact": "parked --exact", "by-body": "parked --by body.shop", "by-error": "parked --by death.error", "where": "parked --where body.shop==3",
	} {
		b.ReportMetric(float64(*records)/commands.once(command).Seconds(), unit+"-records/s")
	}
	b.ReportMetric(float64(commands.peak)/(1<<20), "peak-MiB")
	b.ReportMetric(0, "ns/op")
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
		publishMany(r, n, func(int) rig.Message { return rig.Message{Subject: subject, Body: body} })
	}
	older := regexp.MustCompile(`"parked_at":"\d+`).ReplaceAll(record.Data, []byte(`"parked_at":"2001`))
	fill(strings.Replace(record.Subject, ".main.", "."+olderRoute+".", 1), older, 1)
	commands := stopwatch{b: b, r: r}
	look := func(size string) {
		for unit, command := range map[string]string{"summary": "parked", "page": "parked list"} {
			b.ReportMetric(commands.bestOfThree(command).Seconds()*1000, unit+"-"+size+"-ms")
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
	b.ReportMetric(float64(*records)/commands.once("redrive --route main"+selector).Seconds(), "redrive-msg/s")
	b.ReportMetric(float64(commands.peak)/(1<<20), "peak-MiB")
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
