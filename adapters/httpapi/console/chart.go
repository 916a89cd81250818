package console

import (
	"fmt"
	"math"
	"strings"
	"time"

	"wasmrouter/engine/admin"
)

const (
	// minChartSpan keeps the first few samples from being stretched over the whole width.
	minChartSpan = time.Minute
	// maxChartGap is the longest time between two samples that a line joins.
	maxChartGap = 10 * time.Second
)

// chart is a line over time, drawn in a square of 100.
type chart struct {
	Title string
	// Latest, Top and Middle are values as text. They are empty if there is no value.
	Latest, Top, Middle string
	From, To            time.Time
	// Line and Area are SVG paths.
	Line, Area string
}

// newChart leaves a gap for each sample that has no value.
func newChart(title string, samples []admin.Sample, format func(float64) string, valueOf func(admin.Sample) (float64, bool)) chart {
	c := chart{Title: title, To: time.Now()}
	c.From = c.To.Add(-minChartSpan)
	if len(samples) > 0 && samples[0].At.Before(c.From) {
		c.From = samples[0].At
	}
	var highest float64
	for _, s := range samples {
		value, _ := valueOf(s)
		highest = max(highest, value)
	}
	top := roundUp(highest)
	var line, area strings.Builder
	var last time.Time
	for _, s := range samples {
		value, ok := valueOf(s)
		if !ok {
			continue
		}
		x, y := 100*s.At.Sub(c.From).Seconds()/c.To.Sub(c.From).Seconds(), 100-100*value/top
		if s.At.Sub(last) > maxChartGap {
			fmt.Fprintf(&line, "M%.1f %.1f", x, y)
			if area.Len() > 0 {
				area.WriteString("V100Z")
			}
			fmt.Fprintf(&area, "M%.1f 100", x)
		}
		point := fmt.Sprintf("L%.1f %.1f", x, y)
		line.WriteString(point)
		area.WriteString(point)
		last, c.Latest = s.At, format(value)
	}
	if c.Latest != "" {
		c.Line, c.Area, c.Top, c.Middle = line.String(), area.String()+"V100Z", format(top), format(top/2)
	}
	return c
}

// roundUp returns a round number that is at least value, and at least 1.
func roundUp(value float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(max(value, 1))))
	for _, digit := range []float64{1, 2, 4, 6, 8} {
		if digit*power >= value {
			return digit * power
		}
	}
	return 10 * power
}
