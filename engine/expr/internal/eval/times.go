package eval

import (
	"math"
	"time"
)

const timeOutOfRange = "a time must lie in the years 0 to 9999, and a duration within 292 years"

// dateLayouts are those that date reads unless it is given one. A time without a zone is in UTC.
var dateLayouts = []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly, time.RFC1123Z}

// method is a function that is written after its first argument, as expr does for times.
type method struct {
	run       function
	arguments int
}

var methods = map[string]method{
	"Unix":      {onTime(time.Time.Unix), 0},
	"UnixMilli": {onTime(time.Time.UnixMilli), 0},
	"Format":    {formatTime, 1},
	"Seconds":   {secondsOf, 0},
}

func isTemporal(v value) bool {
	switch v.(type) {
	case time.Time, time.Duration:
		return true
	default:
		return false
	}
}

// temporalText writes a time in RFC 3339, and a duration as the function duration reads it.
func temporalText(v value) string {
	if t, ok := v.(time.Time); ok {
		return t.Format(time.RFC3339Nano)
	}
	return v.(time.Duration).String()
}

// timeOf makes a time a value, which is in UTC and can be written in RFC 3339.
func (e *evaluation) timeOf(t time.Time) value {
	t = t.UTC()
	if t.Year() < 0 || t.Year() > 9999 {
		return e.fail(timeOutOfRange)
	}
	return t
}

// now is the same for every expression that reads one Input.
func now(e *evaluation, _ []value) (value, bool) {
	if e.input.now == 0 {
		e.input.now = time.Now().UnixNano()
	}
	return e.timeOf(time.Unix(0, e.input.now)), true
}

func parseDate(e *evaluation, arguments []value) (value, bool) {
	texts, ok := asTexts(arguments)
	if !ok {
		return nil, false
	}
	layouts := dateLayouts
	if len(texts) > 1 {
		layouts = texts[1:]
	}
	for _, layout := range layouts {
		if t, err := time.ParseInLocation(layout, texts[0], time.UTC); err == nil {
			return e.timeOf(t), true
		}
	}
	return e.failOnText("date cannot read this text as a time", texts[0]), true
}

func parseDuration(e *evaluation, arguments []value) (value, bool) {
	text, ok := arguments[0].(string)
	if !ok {
		return nil, false
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return e.failOnText("duration cannot read this text: it takes one such as 90s or 1h30m", text), true
	}
	return d, true
}

// fromUnix returns a function that reads a number of units since 1970, to the microsecond.
func fromUnix(unit time.Duration) function {
	return func(e *evaluation, arguments []value) (value, bool) {
		if !isOrdered(arguments[0]) {
			return nil, false
		}
		units, exact := asExactFloat(arguments[0])
		if !exact || math.Abs(units*unit.Seconds()) > 1e12 {
			return e.fail(timeOutOfRange), true
		}
		whole, fraction := math.Modf(units)
		micros := int64(whole)*unit.Microseconds() + int64(math.Round(fraction*float64(unit.Microseconds())))
		return e.timeOf(time.UnixMicro(micros)), true
	}
}

func onTime(read func(time.Time) int64) function {
	return func(_ *evaluation, arguments []value) (value, bool) {
		t, ok := arguments[0].(time.Time)
		return int(read(t)), ok
	}
}

func formatTime(e *evaluation, arguments []value) (value, bool) {
	t, isTime := arguments[0].(time.Time)
	layout, isText := arguments[1].(string)
	// No part of a layout becomes more than twice as long.
	if !isTime || !isText || !e.reserveText(2*len(layout)) {
		return nil, isTime && isText
	}
	return t.Format(layout), true
}

func secondsOf(_ *evaluation, arguments []value) (value, bool) {
	d, ok := arguments[0].(time.Duration)
	return d.Seconds(), ok
}

func (e *evaluation) addTimes(a, b value) (value, bool) {
	if _, isTime := b.(time.Time); isTime {
		a, b = b, a
	}
	d, ok := b.(time.Duration)
	if !ok {
		return nil, false
	}
	if t, isTime := a.(time.Time); isTime {
		return e.timeOf(t.Add(d)), true
	}
	sum, fits := addWhole(int(a.(time.Duration)), int(d))
	if !fits {
		return e.fail(timeOutOfRange), true
	}
	return time.Duration(sum), true
}

func (e *evaluation) subtractTimes(a, b value) (value, bool) {
	if d, ok := b.(time.Duration); ok {
		if d == math.MinInt64 {
			return e.fail(timeOutOfRange), true
		}
		return e.addTimes(a, -d)
	}
	later, leftIsTime := a.(time.Time)
	earlier, rightIsTime := b.(time.Time)
	if !leftIsTime || !rightIsTime {
		return nil, false
	}
	d := later.Sub(earlier)
	if !earlier.Add(d).Equal(later) {
		return e.fail(timeOutOfRange), true
	}
	return d, true
}
