package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// Rate is a number of messages a second. Zero is no limit.
type Rate float64

// The slowest and the fastest rate that a file may set.
const (
	minRate Rate = 1 / (24 * 3600.0)
	maxRate Rate = 1e6
)

var (
	rateForm  = regexp.MustCompile(`^\s*([0-9]+(?:\.[0-9]+)?)\s*/\s*([smh])\s*$`)
	rateUnits = map[string]time.Duration{"s": time.Second, "m": time.Minute, "h": time.Hour}
)

func parseRate(text string) (Rate, error) {
	parts := rateForm.FindStringSubmatch(text)
	if parts == nil {
		return 0, fmt.Errorf(`%.80q is not a rate: write a number and /s, /m or /h, such as "50/s"`, text)
	}
	count, _ := strconv.ParseFloat(parts[1], 64) // one that is too large is infinite
	rate := Rate(count / rateUnits[parts[2]].Seconds())
	switch {
	case rate < minRate:
		return 0, errors.New("is less than one message a day: raise it, or stop the route with `router pause`")
	case rate > maxRate:
		return 0, errors.New("is more than a million messages a second: lower it, or remove rate")
	}
	return rate, nil
}

// rate returns 0 if the table has no rate, or it has an error.
func rate(t *table) Rate {
	if t.text("rate") == "" {
		return 0
	}
	parsed, err := parseRate(t.text("rate"))
	if err != nil {
		t.reject("rate", "%v", err)
	}
	return parsed
}

// Slower returns the stricter of two limits.
func (r Rate) Slower(other Rate) Rate {
	if r == 0 || other != 0 && other < r {
		return other
	}
	return r
}
