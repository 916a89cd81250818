package expr

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"wasmrouter/engine/message"
)

func mustCondition(t testing.TB, source string) *Condition {
	t.Helper()
	condition, err := CompileCondition(source)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return condition
}

func TestConditionMatches(t *testing.T) {
	input := NewInput(&message.Message{
		ID: "m1", Subject: "orders.eu.new",
		Headers: message.Headers{}.With(message.Header{Name: "Tenant-Id", Value: message.Text("東京")}, message.Header{Name: "n", Value: message.Text("7")}),
		Body: []byte(`{"amount": 20000, "price": 1.5, "big": 9007199254740993, "paid": true, "null": null,
			"huge": 18446744073709551615, "huge2": 18446744073709551614,
			"tags": ["a", "b"], "user": {"name": "Ada"}, "items": [{"n": 1}, {}, {"n": 3}]}`),
	}, nil)

	for want, sources := range map[bool][]string{
		true: {
			`true`, `body.amount > 10000`, `body.amount >= 20000.0`, `body.price <= 1.5`, `-body.price < -1`, `id == "m1"`,
			`subject startsWith "orders."`, `subject endsWith "new"`, `subject matches "^orders[.]"`, `subject not matches "^x"`,
			`split(subject, ".")[1] == "eu"`, `"eu" in split(subject, ".")`, `subject[0:6] == "orders"`,
			`headers["Tenant-Id"] == "東京"`, `int(headers.n) > 5`, `"n" in headers`,
			`body.big == 9007199254740993`, `body.big > 9007199254740992.0`, `body.huge > body.huge2`,
			`body.paid`, `"a" in body.tags`, `"c" not in body.tags`, `body.tags == ["a", "b"]`, `body.tags[-1] == "b"`,
			`body.amount in [1, 20000.0]`, `body.amount * 2 + 1 == 40001`, `1 < body.price < 2`, `body.amount != "20000"`,
			`any(body.items, .n > 2)`, `count(body.items, .n != 1) == 1`, `sum(body.items, .n ?? 0) == 4`,
			`len(filter(body.items, .n >= 1)) == 2`, `lower(body?.user?.name) == "ada"`, `max(body.price, 2) == 2`,
			`body.gone == nil`, `body.null == nil`, `body.amount != nil`, `(body.gone ?? 5) == 5`,
			`not (body.gone > 1)`, `not (body.gone in [1])`, `!body.gone`, `body.gone || body.paid`, `body.gone ? false : true`,
			`(int(headers.gone) ?? 3) == 3`, `len(body.gone) == nil`,
		},
		false: {
			`false`, `body.amount < 20000`, `body.big == 9007199254740992`, `body.big == 9007199254740992.0`, `body.huge == body.huge2`,
			`body.gone`, `body.gone > 1`, `body.gone <= 1`, `body.gone != 1`, `body.gone == body.lost`, `body.null != 1`,
			`body.gone.deep.er == 1`, `body.amount.cents > 0`, `body.tags[9] != "a"`, `headers.gone != "x"`,
			`body.gone in [1]`, `body.gone not in [1]`, `1 not in body.gone`, `(body.gone + 1) not in [1]`, `"a" not in body.tags`,
			`body.gone contains "a"`, `body.gone not contains "a"`, `body.gone matches "."`, `body.gone[0:1] != "a"`,
			`body.gone + 1 > 0`, `-body.gone < 0`, `len(body.gone) == 0`, `lower(body.gone) != "a"`, `all(body.gone, # > 1)`,
			`body.gone && true`, `any(body.items, .gone)`,
		},
	} {
		for _, source := range sources {
			if got, err := mustCondition(t, source).Matches(input); err != nil || got != want {
				t.Errorf("%s = %v, %v; want %v", source, got, err, want)
			}
		}
	}
}

func TestConditionFails(t *testing.T) {
	long := "[" + strings.Repeat("1,", 20000) + "1]"
	for _, c := range []struct{ source, body, want string }{
		{`body.a > 1`, ` `, "not JSON"},
		{`body.a > 1`, `{`, "not JSON"},
		{`body.a > 1`, "\xff", "not JSON"},
		{`body.a > 1`, `{"a": 2}}`, "not JSON"},
		{`body.a > 1`, strings.Repeat("[", 100000), "not JSON"},
		{`body.a > 1`, `{"a": "2"}`, "cannot compare text with a number"},
		{`body.a`, `{"a": 2}`, "expected true or false"},
		{`1 % body.a == 0`, `{"a": 0}`, "divide by zero"},
		{`any(body, any(body, # == 2))`, long, "too many steps"},
		{`any(body, # + 1 in body)`, long, "too many steps"},
	} {
		_, err := mustCondition(t, c.source).Matches(NewInput(&message.Message{Body: []byte(c.body)}, nil))
		if failure, ok := errors.AsType[*message.Failure](err); !ok || failure.Reason != message.ConditionFailed || !strings.Contains(failure.Detail, c.want) {
			t.Errorf("%s on %.20q: got %v, want condition_failed with %q", c.source, c.body, err, c.want)
		}
	}
}

func TestConditionReadsBodyOnceAndOnlyIfAsked(t *testing.T) {
	if matched, err := mustCondition(t, `subject == "a" || body.a`).Matches(NewInput(&message.Message{Subject: "a", Body: []byte("{")}, nil)); !matched || err != nil {
		t.Errorf("with a body that is never read: %v, %v", matched, err)
	}
	m := &message.Message{Body: []byte(`{"a": true}`)}
	input := NewInput(m, nil)
	for range 2 {
		if matched, err := mustCondition(t, `body.a`).Matches(input); !matched || err != nil {
			t.Errorf("got %v, %v", matched, err)
		}
		m.Body = nil
	}
}

func TestCompileConditionRejects(t *testing.T) {
	for source, want := range map[string]string{
		`bdy.a > 1`: "unknown name bdy", `body.a >`: "nothing follows `>`", `id like "a"`: "`like` is not understood", `subject`: "expected bool", `subject > 1`: "mismatched types",
		`sort(body) == []`: "not available", `body.a in 1..9`: "ranges", `1; id == ""`: "one expression",
		`id matches body.a`: "in quotes", `id matches "("`: "regexp", `$env.id == ""`: "$env", `body.a.b()`: "method call",
	} {
		if _, err := CompileCondition(source); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want one line with %q", source, err, want)
		}
	}
}

func TestConditionIsFalse(t *testing.T) {
	for source, want := range map[string]bool{`false`: true, ` (false) `: true, `true`: false, `id == ""`: false} {
		if got := mustCondition(t, source).IsFalse(); got != want {
			t.Errorf("%s: IsFalse = %v", source, got)
		}
	}
}

// orderOfSize returns an order whose lines make it about size bytes long.
func orderOfSize(size int) []byte {
	const line = `{"sku":"A-1042","name":"Blue widget","qty":2,"price":19.95},`
	return []byte(`{"id":"o-1","lines":[` + strings.Repeat(line, size/len(line)-1) + `{"qty":9}],"amount":20000}`)
}

func BenchmarkCondition(b *testing.B) {
	for _, c := range []struct{ name, source string }{
		{"subject", `subject startsWith "orders."`}, {"field", `body.amount > 10000`}, {"loop", `any(body.lines, .qty > 5)`},
	} {
		for _, kib := range []int{1, 17} {
			b.Run(fmt.Sprintf("%s/%dKiB", c.name, kib), func(b *testing.B) {
				condition, m := mustCondition(b, c.source), &message.Message{Subject: "orders.new", Body: orderOfSize(kib << 10)}
				b.ReportAllocs()
				for b.Loop() {
					if matched, err := condition.Matches(NewInput(m, nil)); !matched {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
