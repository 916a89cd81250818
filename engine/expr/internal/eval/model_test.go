package eval

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"wasmrouter/engine/message"
)

// decodePlainly is the model of reading a body: encoding/json, with integers of up to 100 characters kept whole.
func decodePlainly(t *testing.T, body string) any {
	decoder := json.NewDecoder(strings.NewReader(body))
	decoder.UseNumber()
	var decoded any
	if err := decoder.Decode(&decoded); err != nil {
		t.Fatalf("%q: %v", body, err)
	}
	return withExactNumbers(decoded)
}

func withExactNumbers(decoded any) any {
	switch v := decoded.(type) {
	case json.Number:
		if whole, ok := new(big.Int).SetString(string(v), 10); ok && whole.IsInt64() {
			return int(whole.Int64())
		} else if ok && len(v) <= 100 {
			return whole
		}
		number, _ := v.Float64()
		return number
	case []any:
		for i := range v {
			v[i] = withExactNumbers(v[i])
		}
	case map[string]any:
		for name := range v {
			v[name] = withExactNumbers(v[name])
		}
	}
	return decoded
}

// rounds is n, or a tenth of it under -short.
func rounds(n int) int {
	if testing.Short() {
		return n / 10
	}
	return n
}

type generator struct{ *rand.Rand }

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) number() string {
	return g.pick("0", "1", "1", "2", "2", "-1", "-0", "1.0", "2.5", "1e2", "1e999", "9007199254740993", "9007199254740992.0",
		"9223372036854775808", "18446744073709551615", strings.Repeat("9", 100), strings.Repeat("9", 101))
}

func (g generator) json(depth int) string {
	kind := g.IntN(8)
	if depth == 0 || kind < 2 {
		return g.pick(g.number(), g.number(), g.pick("null", "true", "false"),
			g.pick(`""`, `"a"`, `"\u0061"`, `"b"`, `"a,b"`, `" 7"`, `"2"`, `"É\n"`, "\"\xff\"", `"\ud800"`, `"`+strings.Repeat("long", 70)+`"`))
	}
	parts := make([]string, g.IntN(6))
	for i := range parts {
		switch {
		case kind == 2:
			parts[i] = g.number()
		case kind < 5:
			parts[i] = g.json(depth - 1)
		default:
			parts[i] = g.pick(`"a"`, `"a"`, `"\u0061"`, `"b"`, `"b"`, `""`, "\"\xff\"", `"\ufffd"`) + " : " + g.json(depth-1)
		}
	}
	if kind < 5 {
		return "[" + strings.Join(parts, ", ") + "]"
	}
	return "{" + strings.Join(parts, ",") + "}"
}

// forms are expressions in which V stands for any expression, and P for one that may read #.
var forms = []string{
	"V == V", "V != V", "V < V", "V >= V", "V in V", "V not in V", "V contains V", "V startsWith V", `V matches "a|7"`, "V == nil",
	"not V", "V and V", "V or V", "V ?? V", "V ? V : V", "V + V", "V - V", "V * V", "V / V", "V % V", "-V",
	"V[V]", "V[V:]", "V[1:-1]", "V?.a", "[V, V]", "{a: V, b: V}",
	"len(V)", "type(V)", "string(V)", "int(V)", "float(V)", "abs(V)", "round(V)", "upper(V)", "trim(V)", "first(V)", "last(V)",
	"max(V)", "min(V, V)", `split(V, ",")`, `split(V, "", V)`, "hasSuffix(V, V)", "count(V)", "sum(V)",
	"any(V, P == P)", "all(V, P != nil)", "none(V, P)", "one(V, P in P)", "count(V, P > 1)", "sum(V, P)", "filter(V, P != P)", "map(V, P)", "map(V, #index)",
}

func (g generator) expression(depth int, inLoop bool) string {
	if depth > 0 && g.IntN(4) > 0 {
		var out strings.Builder
		for _, c := range g.pick(forms...) {
			if c == 'V' || c == 'P' {
				out.WriteString("(" + g.expression(depth-1, inLoop || c == 'P') + ")")
			} else {
				out.WriteRune(c)
			}
		}
		return out.String()
	}
	if g.IntN(5) == 0 {
		return g.pick("0", "1", "2", "-1", "2.5", `"a"`, `""`, "true", "[1, 2]", `["a", "b"]`, "{a: 1}")
	}
	path := "body"
	if inLoop && g.IntN(3) > 0 {
		path = "#"
	}
	for range g.IntN(3) {
		path += g.pick(".a", ".a", ".b", "[0]", "[-1]", `["\ufffd"]`, `[""]`)
	}
	return path
}

// outcome gives the value of string([expression]), or the error.
func outcome(c *Condition, in *Input) string {
	e := newEvaluation(in, c.expression.cached)
	v := e.eval(c.expression.root)
	if e.err != nil {
		return e.err.problem + ": " + e.err.excerpt
	}
	text, _ := toText(e, []value{listOf([]value{v})})
	return kindOf(v) + " " + text.(string)
}

func TestReadingBytesAgreesWithDecoding(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	type sample struct {
		// Inputs are used again and again, so their lists and objects get indexes.
		raw, decoded *Input
	}
	var samples []sample
	for len(samples) < 300 {
		if body := g.json(3); body[0] == '{' || body[0] == '[' {
			samples = append(samples, sample{inputOf([]byte(body)), &Input{message: &message.Message{}, container: fromNative(decodePlainly(t, body))}})
		}
	}
	for range rounds(3000) {
		// The operator hides the expression's type from the check that it is a boolean.
		source := fmt.Sprintf("body.absent ?? (%s)", g.expression(3, false))
		c, err := CompileCondition(source)
		if err != nil {
			continue
		}
		for range 20 {
			s := samples[g.IntN(len(samples))]
			want := outcome(c, s.decoded)
			for _, in := range []*Input{s.raw, inputOf(s.raw.message.Body)} {
				if got := outcome(c, in); got != want {
					t.Fatalf("%s on %q:\n got %s\nwant %s", source, in.message.Body, got, want)
				}
			}
		}
	}
}

func TestStringAgreesWithFmt(t *testing.T) {
	g, c := generator{rand.New(rand.NewPCG(3, 4))}, mustCompile(t, "body")
	for range rounds(2000) {
		body := g.json(3)
		if got, want := outcome(c, inputOf([]byte(body))), fmt.Sprint([]any{decodePlainly(t, body)}); !strings.HasSuffix(got, " "+want) {
			t.Fatalf("%q: got %s, want %s", body, got, want)
		}
	}
}

func TestSplitAgreesWithStrings(t *testing.T) {
	for _, text := range []string{"", ",", "a", "a,b,,é,", "\xffé,,,"} {
		for _, separator := range []string{"", ",", ",,"} {
			for limit := -1; limit < 5; limit++ {
				got := fmt.Sprintf("%q", newEvaluation(inputOf(nil), 0).split(text, separator, limit).items)
				if want := fmt.Sprintf("%q", strings.SplitN(text, separator, limit)); got != want {
					t.Errorf("split(%q, %q, %d) = %s, want %s", text, separator, limit, got, want)
				}
			}
		}
	}
}
