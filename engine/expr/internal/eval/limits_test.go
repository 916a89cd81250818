package eval

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"wasmrouter/engine/message"
)

func mustCompile(t testing.TB, source string) *Condition {
	t.Helper()
	c, err := CompileCondition(source)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return c
}

func inputOf(body []byte) *Input { return NewInput(&message.Message{Body: body}, nil) }

// catalogue has n lines, and as many prices. One pass over it for each line would not end in the test's time.
func catalogue(n int) []byte {
	var lines, prices, numbers []string
	for i := range n {
		lines = append(lines, fmt.Sprintf(`{"sku":"s%d","n":%[1]d,"kind":"big"}`, i))
		prices = append(prices, fmt.Sprintf(`"s%d":%[1]d`, i))
		numbers = append(numbers, fmt.Sprint(i))
	}
	return fmt.Appendf(nil, `{"lines":[%s],"prices":{%s},"numbers":[%s],"csv":"%[3]s","kinds":{"big":{"on":true,"pad":[%[3]s]}},"few":["x","big"],"limit":%d}`,
		strings.Join(lines, ","), strings.Join(prices, ","), strings.Join(numbers, ","), n)
}

var longCatalogue = sync.OnceValue(func() []byte { return catalogue(maxKeptWeight + 1) })

// largeBody returns a catalogue whose lists are too long for an expression to keep in memory.
func largeBody(t *testing.T) []byte {
	if testing.Short() {
		t.Skip("the body has several MiB")
	}
	t.Parallel()
	return longCatalogue()
}

func TestOnePassOverALongListMatches(t *testing.T) {
	body := largeBody(t)
	for _, source := range []string{
		`all(body.lines, .n < body.limit and .n < len(body.numbers) and .kind in body.few)`,
		`all(body.lines, .sku in body.prices and body.prices[.sku] == body.numbers[.n])`,
		`all(body.lines, body.kinds[.kind].on)`,
		`map(body.lines, .n) == body.numbers and map(body.numbers, #index)[-1] == body.limit - 1`,
		`sum(filter(body.numbers, # < 3)) == 3 and len(filter(body.numbers, # > 0)[1:]) == body.limit - 2`,
		`max(map(split(body.csv, ","), int(#))) == last(body.numbers)`,
		`all(map(body.lines, string(#) + upper(.sku)), len(#) > 0)`,
	} {
		if matched, err := mustCompile(t, source).Matches(inputOf(body)); !matched || err != nil {
			t.Errorf("%s: got %t, %v", source, matched, err)
		}
	}
}

func TestRepeatedWorkFails(t *testing.T) {
	long := largeBody(t)
	nested := func(inner string) string { return strings.Repeat("[", 9000) + inner + strings.Repeat("]", 9000) }
	pad := `"` + strings.Repeat("x", 1<<20) + `"`
	deep := []byte("[" + nested(pad+",1") + "," + nested(pad+",2") + "]")
	for _, c := range []struct {
		source string
		body   []byte
		want   string
	}{
		{`any(body.lines, any(body.numbers, # < 0))`, long, tooManySteps},
		{`any(body.lines, .sku in body.numbers)`, long, tooManySteps},
		{`any(body.lines, .sku in body.kinds[.kind].pad)`, long, tooManySteps},
		{`any(body.lines, body.csv contains .sku)`, long, tooManySteps},
		{`any(body.lines, .sku in (.n >= 0 ? body.numbers : []))`, long, tooManySteps},
		{`any(body.lines, split(body.csv, ",")[.n] == "")`, long, tooManySteps},
		{`len(map(body.lines, body)) > 0`, long, tooManySteps},
		{`body[0] == body[1]`, deep, tooManySteps},
		{`string(body) == ""`, deep, tooManySteps},
		{`max(body) == 1`, deep, tooManySteps},
		{`body[0] + body[0] + body[0] + body[0] + body[0] + body[0] == ""`, []byte("[" + pad + "]"), tooMuchMemory},
		{`string(map([1, 2, 3, 4, 5, 6, 7, 8], body)) == ""`, []byte(pad), tooMuchMemory},
	} {
		if _, err := mustCompile(t, c.source).Matches(inputOf(c.body)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.source, err, c.want)
		}
	}
}

func TestTextThatIsNoLongerInUseIsNotCharged(t *testing.T) {
	source := strings.Repeat(`lower(body) contains "y" or `, 8) + `len(upper(body)) > 0`
	if matched, err := mustCompile(t, source).Matches(inputOf([]byte(`"\n` + strings.Repeat("X", 1<<20) + `"`))); !matched || err != nil {
		t.Errorf("got %t, %v", matched, err)
	}
}

func TestDeepestBodyIsRead(t *testing.T) {
	body := []byte(strings.Repeat("[", 10000) + "7" + strings.Repeat("]", 10000))
	if matched, err := mustCompile(t, `max(body) == 7 and body == body and len(body[0][0]) == 1`).Matches(inputOf(body)); !matched || err != nil {
		t.Errorf("got %t, %v", matched, err)
	}
}

func BenchmarkLargeBody(b *testing.B) {
	bodies := map[string]string{"objects": `{"a":1}`, "numbers": "1"}
	for name, item := range bodies {
		body := []byte("[" + strings.Repeat(item+",", 15<<20/(len(item)+1)) + item + "]")
		for _, source := range []string{`body.amount > 1`, `any(body, (.a ?? #) == 2)`, `any(body, any(body, (.a ?? #) == 2))`, `any(body, type(#) in body)`} {
			b.Run(name+"/"+source, func(b *testing.B) {
				c := mustCompile(b, source)
				for b.Loop() {
					_, _ = c.Matches(inputOf(body)) // The last two take too many steps.
				}
			})
		}
	}
}
