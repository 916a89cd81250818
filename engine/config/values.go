package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/BurntSushi/toml"
)

// maxList bounds a list, whose entries may be compared in pairs.
const maxList = 1024

// convert turns what the parser gave into the key's Go type. An error about a
// value's type never quotes the value, which may be a secret.
func (d *document) convert(path toml.Key, k key, raw any) (any, error) {
	switch k.typ {
	case text, anyText:
		return toText(k, raw)
	case secret:
		s, err := toText(k, raw)
		return newSecret(s), err
	case filePath:
		s, err := toText(k, raw)
		if !filepath.IsAbs(s) {
			s = filepath.Join(d.dir, s)
		}
		return s, err
	case texts:
		return toList(raw, `["a", "b"]`, func(raw any) (string, error) { return toString(raw, "a list of strings") })
	case flag:
		return as[bool](raw, "true or false, without quotes")
	case count:
		n, err := as[int64](raw, "a whole number, without quotes")
		if err == nil && (n < 1 || n > k.max) {
			err = fmt.Errorf("is %d: use a number from 1 to %d", n, k.max)
		}
		return int(n), err
	case duration:
		return toDuration(raw)
	case durations:
		return toList(raw, `["1s", "1m"]`, toDuration)
	case size:
		return toSize(k, raw)
	case freeform:
		return toJSON(raw)
	case assignments:
		return d.toAssignments(path, k, raw)
	case section:
		members, err := as[map[string]any](raw, "a table, such as "+k.sample())
		if err != nil {
			return nil, err
		}
		return d.table(path, k.keys, members), nil
	case toggle:
		if members, ok := raw.(map[string]any); ok {
			return d.table(path, k.keys, members), nil
		}
		return as[bool](raw, "true or false, without quotes, or a table of settings")
	default:
		return d.namedTables(path, k, raw)
	}
}

func (d *document) namedTables(path toml.Key, k key, raw any) ([]*table, error) {
	want := fmt.Sprintf("a table under a name of your choice, such as [%s.NAME]", path)
	members, err := as[map[string]any](raw, want)
	if err != nil {
		return nil, err
	}
	// A table of an inner key, such as a route's from, is told from a table of that name by its own first key.
	i := slices.IndexFunc(k.keys, func(inner key) bool {
		table, _ := members[inner.name].(map[string]any)
		return isText(members[inner.name]) || inner.typ == section && inner.required && isText(table[inner.keys[0].name])
	})
	if i >= 0 {
		return nil, fmt.Errorf("needs a name of your choice before its keys, such as %s: write [%s.NAME], or %s.NAME = { … }", k.keys[i].name, path, k.name)
	}
	var tables []*table
	for _, name := range d.namesIn(path, members) {
		at := child(path, name)
		values, err := as[map[string]any](members[name], want)
		if err != nil {
			d.report(at, at, err.Error())
			continue
		}
		if err := checkName(name); err != nil {
			d.report(at, at, err.Error())
		}
		tables = append(tables, d.table(at, k.keys, values))
	}
	return tables, nil
}

func isText(raw any) bool {
	_, ok := raw.(string)
	return ok
}

func as[T any](raw any, want string) (T, error) {
	value, ok := raw.(T)
	if ok {
		return value, nil
	}
	got := "a list"
	switch raw.(type) {
	case string:
		got = "a string"
	case bool:
		got = "a boolean"
	case int64:
		got = "a number"
	case float64:
		got = "a decimal number"
	case time.Time:
		got = "a date or time"
	case map[string]any:
		got = "a table"
	}
	return value, fmt.Errorf("must be %s, but is %s", want, got)
}

func toString(raw any, want string) (string, error) {
	s, err := as[string](raw, want)
	if err != nil {
		return "", err
	}
	return expand(s)
}

func toText(k key, raw any) (string, error) {
	s, err := toString(raw, "a string in quotes")
	switch {
	case err != nil:
		return "", err
	case s == "" && k.typ != anyText:
		return "", errors.New("is empty: give it a value, or remove it")
	case k.oneOf != nil && !slices.Contains(k.oneOf, s):
		return "", fmt.Errorf(`is %.80q: use "%s"`, s, strings.Join(k.oneOf, `" or "`))
	}
	return s, nil
}

func toList[T any](raw any, example string, convert func(any) (T, error)) ([]T, error) {
	if isText(raw) {
		return nil, errors.New(`must be a list, but is a string: put it in brackets, as in ["…"]`)
	}
	items, err := as[[]any](raw, "a list, such as "+example)
	if err != nil {
		return nil, err
	}
	if len(items) == 0 || len(items) > maxList {
		return nil, fmt.Errorf("has %d entries: give from 1 to %d, or remove it", len(items), maxList)
	}
	list := make([]T, len(items))
	for i, item := range items {
		list[i], err = convert(item)
		if err != nil {
			return nil, fmt.Errorf("entry %d %w", i+1, err)
		}
	}
	return list, nil
}

func toDuration(raw any) (time.Duration, error) {
	s, err := toString(raw, `a duration in quotes, such as "10s"`)
	if err != nil {
		return 0, err
	}
	d, err := time.ParseDuration(s)
	if meant := respellDuration(s); err != nil && meant != "" {
		return 0, fmt.Errorf("is %.80q, but the units are ms, s, m and h, with no space: write %q", s, meant)
	}
	if err != nil || d <= 0 {
		return 0, fmt.Errorf(`is %.80q: use a duration above zero, such as "250ms", "10s", "5m" or "2h"`, s)
	}
	return d, nil
}

// quantity is a number with a unit, however it is spelled.
var quantity = regexp.MustCompile(`^\s*([1-9]\d{0,5})\s*([a-z]*?)s?\s*$`)

// respellDuration returns what a duration in other units probably means, or "".
func respellDuration(s string) string {
	match := quantity.FindStringSubmatch(strings.ToLower(s))
	if match == nil {
		return ""
	}
	n, _ := strconv.Atoi(match[1])
	switch match[2] {
	case "msec", "milli", "millisecond":
		return match[1] + "ms"
	case "", "sec", "second":
		return match[1] + "s"
	case "m", "min", "minute":
		if strings.HasSuffix(strings.ToLower(s), "ms") {
			return match[1] + "ms"
		}
		return match[1] + "m"
	case "h", "hr", "hour":
		return match[1] + "h"
	case "d", "day":
		return fmt.Sprintf("%dh", n*24)
	case "w", "week":
		return fmt.Sprintf("%dh", n*24*7)
	}
	return ""
}

// respellSize returns what a size in other units probably means, or "".
func respellSize(s string) string {
	match := quantity.FindStringSubmatch(strings.ToLower(s))
	if match == nil {
		return ""
	}
	switch unit := strings.TrimRight(match[2], "ib"); unit {
	case "k", "m", "g":
		return match[1] + strings.ToUpper(unit) + "iB"
	case "t":
		n, _ := strconv.Atoi(match[1])
		return fmt.Sprintf("%dGiB", n<<10)
	}
	return ""
}

var sizeForm = regexp.MustCompile(`^(\d{1,9}) ?([KMG])iB$`)

func toSize(k key, raw any) (int64, error) {
	s, err := toString(raw, `a size in quotes, such as "64MiB"`)
	if err != nil {
		return 0, err
	}
	var bytes int64
	if match := sizeForm.FindStringSubmatch(s); match != nil {
		bytes, _ = strconv.ParseInt(match[1], 10, 64)
		bytes <<= 10 * (1 + strings.Index("KMG", match[2]))
	}
	if meant := respellSize(s); !sizeForm.MatchString(s) && meant != "" {
		return 0, fmt.Errorf("is %.80q, but the units are KiB, MiB and GiB: write %q", s, meant)
	}
	if bytes < k.min || bytes > k.max {
		return 0, fmt.Errorf(`is %.80q: use a size from %q to %q, such as "64MiB"`, s, formatSize(k.min), formatSize(k.max))
	}
	return bytes, nil
}

// formatSize writes a whole number of KiB in the largest unit that divides it.
func formatSize(bytes int64) string {
	n, unit := bytes>>10, 0
	for n%1024 == 0 && unit < 2 {
		n, unit = n>>10, unit+1
	}
	return fmt.Sprintf("%d%ciB", n, "KMG"[unit])
}

func toJSON(raw any) ([]byte, error) {
	if _, err := as[map[string]any](raw, "a table"); err != nil {
		return nil, err
	}
	expanded, err := expandAll(raw)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(expanded)
	if err != nil {
		return nil, fmt.Errorf("cannot be handed to the guest as JSON: %w", err)
	}
	return data, nil
}

// expandAll expands every string within a value, in place.
func expandAll(raw any) (_ any, err error) {
	switch value := raw.(type) {
	case string:
		return expand(value)
	case []any:
		for i := 0; i < len(value) && err == nil; i++ {
			value[i], err = expandAll(value[i])
		}
	case []map[string]any:
		for i := 0; i < len(value) && err == nil; i++ {
			_, err = expandAll(value[i])
		}
	case map[string]any:
		for name, member := range value {
			value[name], err = expandAll(member)
			if err != nil {
				break
			}
		}
	}
	return raw, err
}

// reference matches an escaped opening, a whole reference, or an opening that is neither.
var reference = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_]\w*)(:-[^{}]*)?\})?`)

var strayDollar = regexp.MustCompile(`\$\{(subject|headers?)\.`)

// expand replaces ${NAME} and ${NAME:-default}. What it puts in is not read again.
func expand(s string) (string, error) {
	var problems []string
	expanded := reference.ReplaceAllStringFunc(s, func(found string) string {
		if found == "$${" {
			return "${"
		}
		match := reference.FindStringSubmatch(found)
		name := match[1]
		value, set := os.LookupEnv(name)
		switch fallback, hasFallback := strings.CutPrefix(match[2], ":-"); {
		case name == "" && strayDollar.MatchString(s), !set && !hasFallback && (name == "subject" || name == "origin"):
			problems = append(problems, "has a $ before a placeholder, which makes it an environment variable: remove the $, as in {subject} and {header.NAME}")
		case name == "":
			problems = append(problems, "has a ${ that is not ${NAME} or ${NAME:-default}: write $${ to mean it literally")
		case hasFallback && value == "":
			return fallback
		case !set:
			problems = append(problems, fmt.Sprintf("needs the environment variable %s: set it, or write ${%s:-default}", name, name))
		}
		return value
	})
	if problems != nil {
		return "", errors.New(strings.Join(slices.Compact(problems), "; "))
	}
	return expanded, nil
}
