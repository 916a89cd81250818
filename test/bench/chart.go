package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Positions in the chart, in pixels.
const barsLeft, barsWidth, rowHeight = 240, 400, 22

// writeChart draws a bar for each load, with the router's rate relative to Bento's.
func writeChart(o options, all results) error {
	ratio := func(l load) float64 { return all.ratio(l.trial, l.forBento(), rate) }
	loads := slices.DeleteFunc(slices.Concat(nearLoads(o), farLoads(o)), func(l load) bool { return ratio(l) == 0 })
	if len(loads) == 0 {
		return errors.New("a chart needs BENTO, and the scenario loads or distance")
	}
	longest := 1.0
	for _, l := range loads {
		longest = max(longest, ratio(l))
	}
	var bars strings.Builder
	y := 34
	for _, l := range loads {
		y += rowHeight
		width := ratio(l) / longest * barsWidth
		fmt.Fprintf(&bars, `<text x="12" y="%d">%s</text><rect x="%d" y="%d" width="%.0f" height="15" fill="#1f6feb"/><text x="%.0f" y="%[1]d">%.2[7]f</text>`+"\n",
			y, l.name, barsLeft, y-12, width, barsLeft+width+6, ratio(l))
	}
	return os.WriteFile(o.chart, fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="700" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="22" font-weight="bold">The router's rate, as a multiple of Bento's (the line is at 1)</text>
%s<path d="M%.0f 38V%d" stroke="black"/>
</svg>
`, y+16, &bars, barsLeft+barsWidth/longest, y+8), 0o644)
}
