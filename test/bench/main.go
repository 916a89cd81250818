// Bench measures the router against its peers on private brokers, and prints
// Markdown tables. It needs Linux, for the CPU time and memory of a child.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

type options struct {
	router, guest, mask, bento string
	// baselines are other builds of the router.
	baselines   []string
	only, chart string
	load        *regexp.Regexp
	n, runs     int
	paced, span time.Duration
}

func main() {
	log.SetFlags(log.Ltime)
	if job := os.Getenv(floorVariable); job != "" {
		log.Fatal(runFloor(job))
	}
	o := options{bento: os.Getenv("BENTO"), load: regexp.MustCompile("")}
	flag.StringVar(&o.router, "router", "bin/router", "the router to measure")
	flag.Func("baseline", "another build of the router to measure beside it; may be repeated", func(path string) error {
		o.baselines = append(o.baselines, path)
		return nil
	})
	flag.StringVar(&o.guest, "guest", "guests/triage.wasm", "the triage guest")
	flag.StringVar(&o.mask, "mask", "guests/mask.wasm", "the mask guest")
	flag.StringVar(&o.only, "only", strings.Join(scenarioNames(), ","), "the scenarios to run")
	flag.TextVar(o.load, "load", o.load, "a regular expression for the rows of the scenarios loads, distance and features")
	flag.StringVar(&o.chart, "chart", "", "write an SVG chart of the rates relative to Bento to this `file`")
	flag.IntVar(&o.n, "n", 40000, "messages in a backlog")
	flag.IntVar(&o.runs, "runs", 3, "rounds to take the median of")
	flag.DurationVar(&o.paced, "paced", 5*time.Second, "how long the latency scenario sends")
	flag.DurationVar(&o.span, "span", 65*time.Second, "how long the tenants scenario measures, at least")
	flag.Parse()
	if err := run(o); err != nil {
		log.Fatal(err)
	}
}

func run(o options) (err error) {
	if o.n < 100 || o.runs < 1 || o.paced < 100*time.Millisecond {
		return errors.New("the least values are -n 100, -runs 1 and -paced 100ms")
	}
	chosen, err := choose(o.only)
	if err != nil {
		return err
	}
	o.guest, err = filepath.Abs(o.guest)
	if err != nil {
		return err
	}
	o.mask, err = filepath.Abs(o.mask)
	if err != nil {
		return err
	}
	s, err := openEnvironment(o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()

	// What was measured before a failure is still reported.
	all, err := s.rounds(chosen)
	report(os.Stdout, s, chosen, all)
	if err != nil || o.chart == "" {
		return err
	}
	return writeChart(o, all)
}

// rounds runs each trial once a round, even if several scenarios share it.
func (s *environment) rounds(chosen []scenario) (results, error) {
	all := results{}
	for round := range s.runs {
		for _, sc := range chosen {
			if sc.once && round > 0 {
				continue
			}
			trials := slices.Concat(sc.groups(s.options)...)
			if round%2 == 1 {
				slices.Reverse(trials) // No contender always goes first.
			}
			for _, t := range trials {
				if len(all[t]) > round {
					continue
				}
				r, err := s.measure(t)
				if err != nil {
					return all, fmt.Errorf("%s, %s, %s: %w", sc.name, t.way, t.label(), err)
				}
				log.Printf("round %d, %s, %s, %s: %s", round+1, sc.name, t.way, t.label(), r)
				all[t] = append(all[t], r)
			}
		}
	}
	return all, nil
}
