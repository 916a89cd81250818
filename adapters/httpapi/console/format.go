package console

import (
	"html/template"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/language"
	textmessage "golang.org/x/text/message"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/message"
	"wasmrouter/internal/display"
)

var templateFunctions = template.FuncMap{
	"text":     visible,
	"clip":     func(most int, text string) string { return visible(message.Clip(text, most)) },
	"sentence": sentence,
	"join":     strings.Join,
	"count":    formatCount[uint64],
	"number":   formatCount[int],
	"known":    formatKnown,
	"plural": func(n uint64, noun string) string {
		return formatCount(n) + strings.TrimLeft(display.Plural(n, noun), "0123456789")
	},
	"rate":     formatRate,
	"duration": formatDuration,
	"age":      display.Age,
	"clock":    func(t time.Time) string { return t.Local().Format(time.TimeOnly) },
	"date":     func(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") },
	"route":    routeLink,
	"reasons":  message.ReasonNames,
	"phase":    admin.PhaseOf,
	"progress": admin.DescribeProgress,
}

// visible writes as escapes the characters that a page would hide or act on, such as a change of
// direction. Line ends and tabs stay. Markup is not its concern: the templates escape that.
func visible(text string) string {
	lines := strings.Split(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	for i, line := range lines {
		cells := strings.Split(line, "\t")
		for j := range cells {
			cells[j] = display.Escape(cells[j])
		}
		lines[i] = strings.Join(cells, "\t")
	}
	return joinLines(lines)
}

func joinLines(lines []string) string { return strings.Join(lines, "\n") }

// sentence gives a phrase that begins with a word of the router's own a capital letter.
func sentence(phrase string) string {
	if phrase != "" && 'a' <= phrase[0] && phrase[0] <= 'z' {
		phrase = strings.ToUpper(phrase[:1]) + phrase[1:]
	}
	return visible(phrase)
}

func itoa(n int) string { return strconv.Itoa(n) }

var english = textmessage.NewPrinter(language.English)

func formatCount[N int | uint64](n N) string { return english.Sprintf("%d", n) }

// formatKnown is for a count that a broker may not have given.
func formatKnown(n *uint64) string {
	if n == nil {
		return "–"
	}
	return formatCount(*n)
}

func formatRate(rate float64) string {
	if rate < 10 {
		return strconv.FormatFloat(math.Round(rate*10)/10, 'f', -1, 64) + "/s"
	}
	return english.Sprintf("%.0f/s", rate)
}

// formatDuration keeps three digits.
func formatDuration(d time.Duration) string {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}

func routeLink(name string) string { return "/routes/" + url.PathEscape(name) }
