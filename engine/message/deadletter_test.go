package message

import (
	"strings"
	"testing"
)

func diedIn(queuesAndReasons ...string) Header {
	var entries []Value
	for i := 0; i < len(queuesAndReasons); i += 2 {
		queue := queuesAndReasons[i]
		entries = append(entries, Table(
			Header{"queue", Text(queue)}, Header{"reason", Text(queuesAndReasons[i+1])}, Header{"count", Integer(int64(2))},
			Header{"exchange", Text("to-" + queue)}, Header{"routing-keys", Array(Text("key." + queue))},
		))
	}
	return Header{carriedDeaths, Array(entries...)}
}

func TestWhichRecordOfAFailureCounts(t *testing.T) {
	failedQ, said := Header{"NServiceBus.FailedQ", Text("app")}, Header{"NServiceBus.ExceptionInfo.Message", Text("\n no VAT\r\nat all ")}
	spring := []Header{
		{"x-original-exchange", Text("pay")}, {"x-original-routingKey", Text("card")}, {"x-exception-message", Null()},
		{"x-exception-stacktrace", Text("Outer\n\tat a\nCaused by: Middle\nCaused by: java.lang.NullPointerException\r\n\tat b")},
	}
	for name, c := range map[string]struct {
		headers []Header
		want    string
	}{
		"the latest rejection":        {[]Header{diedIn("wait", "expired", "b", "delivery_limit", "a", "rejected")}, "b|to-b|key.b|delivery_limit|2|-"},
		"no rejection":                {[]Header{diedIn("b", "maxlen", "a", "expired")}, "b|to-b|key.b|maxlen|2|-"},
		"a framework after a delay":   {[]Header{diedIn("delay", "expired"), failedQ, said}, "app|-|-|failed|1|no VAT\nat all"},
		"an error from another queue": {[]Header{diedIn("a", "rejected"), failedQ, said}, "a|to-a|key.a|rejected|2|-"},
		"Spring":                      {spring, "-|pay|card|failed|1|java.lang.NullPointerException"},
		"Spring after a rejection":    {append([]Header{diedIn("a", "rejected")}, spring...), "a|to-a|key.a|rejected|2|java.lang.NullPointerException"},
		"a key with no exchange":      {spring[1:2], "-|-|-|unknown|0|-"},
		"an error alone":              {[]Header{{"MT-Fault-Message", Text("no VAT")}}, "-|-|-|failed|1|no VAT"},
		"a header with no name":       {[]Header{{"", Text("a")}}, "-|-|-|unknown|0|-"},
		"x-death of the wrong shape":  {[]Header{{carriedDeaths, Array(Text("a"), Array())}}, "-|-|-|unknown|0|-"},
		"a huge error":                {[]Header{failedQ, {said.Name, Text(strings.Repeat("é", 1<<20))}}, "app|-|-|failed|1|" + strings.Repeat("é", maxError/2) + "…"},
	} {
		_, d := ReadDeadLetter(&Message{Subject: "dead", Headers: Sorted(append([]Header{}, c.headers...))})
		var got []string
		for _, field := range []string{"queue", "exchange", "key", "reason", "count", "error"} {
			value, ok := d.Field(field)
			if !ok {
				value = Text("-")
			}
			got = append(got, value.String())
		}
		if got := strings.Join(got, "|"); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestRecordsOfEarlierReleasesAreReadAgain(t *testing.T) {
	waited := Headers{diedIn("wait", "expired", "work", "rejected")}
	for name, c := range map[string]struct {
		headers Headers
		stored  Death
		want    string
	}{
		"the wrong entry":        {waited, Death{Queue: "wait"}, "work key.work"},
		"a framework":            {Headers{{"rbs2-source-queue", Bytes([]byte("a.b"))}}, Death{Reason: "it has no x-death header"}, "a.b stored"},
		"headers that say less":  {nil, Death{Queue: "a"}, "a stored"},
		"this release's, by key": {waited, Death{Queue: "a", By: byExpression}, "a stored"},
	} {
		m, d := UpdateDeadLetter(&Message{Origin: c.stored.Queue, Subject: "stored", Headers: c.headers}, &c.stored)
		if got := m.Origin + " " + m.Subject; got != c.want || d.Queue != m.Origin {
			t.Errorf("%s: got %q with %+v, want %q", name, got, d, c.want)
		}
	}
}
