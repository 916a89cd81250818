package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// results holds each trial's result for each round.
type results map[trial][]result

type figure func(result) float64

func rate(r result) float64      { return r.rate }
func cpu(r result) float64       { return r.cpu }
func brokerCPU(r result) float64 { return r.brokers }
func peak(r result) float64      { return r.peak }
func took(r result) float64      { return r.took }
func startup(r result) float64   { return r.startup }
func slowest(r result) float64   { return r.slowest }
func busiest(r result) float64   { return r.busiest }
func deferrals(r result) float64 { return r.deferrals }
func p50(r result) float64       { return r.p50 }
func p99(r result) float64       { return r.p99 }

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func (all results) median(t trial, of figure) float64 {
	var values []float64
	for _, r := range all[t] {
		values = append(values, of(r))
	}
	return median(values)
}

// ratio is the median of the ratios within each round, which cancels a drift in the machine's speed.
func (all results) ratio(t, base trial, of figure) float64 {
	var values []float64
	for round := range min(len(all[t]), len(all[base])) {
		if divisor := of(all[base][round]); divisor > 0 {
			values = append(values, of(all[t][round])/divisor)
		}
	}
	return median(values)
}

type column struct {
	title, format string
	of            figure
	relative      bool
}

func columns(t trial) []column {
	if t.paced {
		return []column{{"p50, ms", "%.2f", p50, false}, {"p99, ms", "%.2f", p99, false}, {"p99 ratio", "%.2f", p99, true}}
	}
	if t.callers > 0 {
		return []column{
			{"Calls a second", "%.0f", rate, false}, {"Rate ratio", "%.2f", rate, true},
			{"p50, ms", "%.2f", p50, false}, {"p50 ratio", "%.2f", p50, true},
			{"p99, ms", "%.2f", p99, false}, {"p99 ratio", "%.2f", p99, true}, {"CPU a call, µs", "%.1f", cpu, false},
		}
	}
	if t.limited {
		return []column{{"Messages a second", "%.1f", rate, false}, {"Busiest second", "%.0f", busiest, false}}
	}
	list := []column{
		{"Messages a second", "%.0f", rate, false}, {"Rate ratio", "%.2f", rate, true},
		{"CPU a message, µs", "%.1f", cpu, false}, {"CPU ratio", "%.2f", cpu, true},
		{"Brokers' CPU, µs", "%.1f", brokerCPU, false}, {"Peak MiB", "%.0f", peak, false},
	}
	if t.work != "" {
		list = append(list, column{"Start, s", "%.2f", startup, false})
	}
	if t.routes > 1 {
		list = append(list, column{"Drain, s", "%.1f", took, false}, column{"Slowest route to fastest", "%.2f", slowest, false})
	}
	if t.tenants {
		list = append(list, column{"Measured for, s", "%.0f", took, false}, column{"Deferrals meanwhile", "%.0f", deferrals, false})
	}
	return list
}

func report(w io.Writer, s *environment, chosen []scenario, all results) {
	fmt.Fprintf(w, "%s. %s, %s. Quorum queues and file streams.\n", hardware(), runtime.Version(), s.versions)
	for _, sc := range chosen {
		groups, runs := sc.groups(s.options), s.runs
		if len(groups) == 0 || len(all[groups[0][0]]) == 0 {
			continue
		}
		if sc.once {
			runs = 1
		}
		list := columns(groups[0][len(groups[0])-1])
		fmt.Fprintf(w, "\n### %s\n\nRounds: %d. Ratios are to the first row for each direction and body.\n\n| Direction | Body | Messages | Contender |", sc.title, runs)
		for _, c := range list {
			fmt.Fprintf(w, " %s |", c.title)
		}
		fmt.Fprintf(w, "\n|---|--:|--:|---|%s\n", strings.Repeat("--:|", len(list)))
		for _, group := range groups {
			for _, t := range group {
				fmt.Fprintf(w, "| %s | %s | %d | %s |", t.way, sizeText(t.size), t.n*t.routes, t.label())
				for _, c := range list {
					fmt.Fprintf(w, " %s |", all.cell(t, group[0], c))
				}
				fmt.Fprintln(w)
			}
		}
	}
}

func (all results) cell(t, base trial, c column) string {
	value := all.median(t, c.of)
	if c.relative {
		value = all.ratio(t, base, c.of)
	}
	if value == 0 {
		return "–"
	}
	return fmt.Sprintf(c.format, value)
}

func sizeText(size int) string {
	if size < kib {
		return fmt.Sprintf("%d B", size)
	}
	return fmt.Sprintf("%d KiB", size/kib)
}

func hardware() string {
	text := fmt.Sprintf("%s/%s, %d cores", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	info, _ := os.ReadFile("/proc/cpuinfo") // Not every machine names its model.
	if model := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); model != nil {
		text += " of " + string(model[1])
	}
	return text
}
