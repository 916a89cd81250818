package expr

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"wasmrouter/engine/message"
)

func mustExpression(t testing.TB, source string) *Expression {
	t.Helper()
	x, err := Compile(source)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return x
}

func withBody(body string) *Input { return NewInput(&message.Message{Body: []byte(body)}, nil) }

func evalJSON(t testing.TB, source string, in *Input) (string, error) {
	t.Helper()
	result, err := mustExpression(t, source).Eval(in)
	if err != nil {
		return "", err
	}
	written, err := result.AppendJSON(nil)
	return string(written), err
}

func checkValues(t *testing.T, in *Input, cases map[string]string) {
	t.Helper()
	for source, want := range cases {
		if got, err := evalJSON(t, source, in); got != want || err != nil {
			t.Errorf("%s = %s, %v; want %s", source, got, err, want)
		}
	}
}

func checkErrors(t *testing.T, in *Input, cases map[string]string) {
	t.Helper()
	for source, want := range cases {
		if got, err := evalJSON(t, source, in); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200s = %.80s, %v; want an error with %q", source, got, err, want)
		}
	}
}

func TestLiteralsAndLet(t *testing.T) {
	checkValues(t, withBody(`{"tenant":"t","orders":[{"id":1,"lines":["a","b"]},{"id":2,"lines":["c"]}]}`), map[string]string{
		`{z: 1, a: [true, nil, 2.5], "b c": {}, (body.tenant): body.gone}`: `{"z":1,"a":[true,null,2.5],"b c":{},"t":null}`,
		`{a: 1, b: 2, a: 3}`:               `{"a":1,"b":2}`,
		`"<é&>\n\x01\"\\"`:                 `"<é&>\n\u0001\"\\"`,
		`let a = 2; let b = a * 3; [a, b]`: `[2,6]`,
		`[(let a = 1; a), (let a = 2; a)]`: `[1,2]`,
		`map([1], {("k"): #})`:             `[{"k":1}]`, `map([1], {})`: `[{}]`, `map([1], {# > 0 ? "a" : "b"})`: `["a"]`, `[1] | map({"a": {b: #}})`: `[{"a":{"b":1}}]`,
		`let n = 10; map(body.orders, .id + n)`:                                `[11,12]`,
		`map(body.orders, let n = .id; n * n)`:                                 `[1,4]`,
		`map(body.orders, {order: .id, tenant: body.tenant})`:                  `[{"order":1,"tenant":"t"},{"order":2,"tenant":"t"}]`,
		`flatten(map(body.orders, let o = #; map(o.lines, # + string(o.id))))`: `["a1","b1","c2"]`,
	})
}

func TestValuesFromTheBodyKeepTheirBytes(t *testing.T) {
	for _, raw := range []string{`1.50`, `1e2`, `-0`, `1e999`, `0.12345678901234567890123`, strings.Repeat("9", 101), `"\u00e9\/"`, "\"\u2028\x7f\"", `{ "b" : 1.0, "b":2 }`, `[ 1 ]`} {
		quoted, _ := json.Marshal(raw)
		in := withBody(`{"v":` + raw + `,"l":[` + raw + `]}`)
		for _, source := range []string{`body.v`, `body.gone ?? body.v`, `true ? body.v : 0`, `let v = body.v; v`, `first(body.l)`, `[body.v][0]`,
			`{a: body.v}.a`, `map(body.l, #)[0]`, `map([1], body.v)[0]`, `filter(body.l, true)[0]`, `merge(body, {}).v`, `values(body)[1]`,
			`fromJSON(toJSON(body.v))`, `fromPairs(toPairs(body)).v`, `concat(body.l, [])[0]`,
		} {
			if got, err := evalJSON(t, source, in); got != raw || err != nil {
				t.Errorf("%s = %s, %v; want the bytes %s", source, got, err, quoted)
			}
		}
	}
}

func TestFunctions(t *testing.T) {
	checkValues(t, withBody(`{"name":"東京都","o":{"b":1,"a":2,"b":3},"n":[1,[2,[3]],[]],"s":"{\"k\": [1]}","tags":["a","\u0062"]}`), map[string]string{
		`toJSON({a: [1, "x"]})`: `"{\"a\":[1,\"x\"]}"`, `fromJSON(body.s).k[0]`: `1`, `toJSON(body.gone)`: `null`,
		`toBase64("hé")`: `"aMOp"`, `fromBase64("aMOp")`: `"hé"`,
		`sha256("abc")`:              `"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"`,
		`replace("a-b-c", "-", "+")`: `"a+b+c"`, `replace("a-b-c", "-", "", 1)`: `"ab-c"`, `replace(body.gone, "a", "b")`: `null`,
		`replaceRegex("4111 1234", "[0-9]{4} ([0-9]+)", "**** $1")`: `"**** 1234"`,
		`repeat("*", 3)`: `"***"`, `repeat("*", -1)`: `""`, `join(body.tags, ", ")`: `"a, b"`, `join(split("a.b", "."))`: `"ab"`,
		`substring(body.name, 0, 2)`: `"東京"`, `substring(body.name, -1)`: `"都"`, `substring(body.name, 2, 1)`: `""`, `substring(body.name, -9, 9)`: `"東京都"`,
		`keys(body.o)`: `["a","b"]`, `values(body.o)`: `[2,3]`, `toPairs({y: 1, x: 2})`: `[["x",2],["y",1]]`,
		`fromPairs(map(toPairs(body.o), [upper(#[0]), #[1]]))`: `{"A":2,"B":3}`,
		`merge(body.o, {c: 4, a: 5})`:                          `{"b":3,"a":5,"c":4}`,
		`flatten(body.n)`:                                      `[1,2,3]`, `concat([0], body.n)`: `[0,1,[2,[3]],[]]`,
	})
	checkErrors(t, withBody(`{"n":1,"name":"é"}`), map[string]string{
		`fromJSON("{")`: "fromJSON cannot read", `fromBase64("!")`: "fromBase64 cannot read", `sha256(body.n)`: "sha256 cannot take a number",
		`join([body.n])`: "list of texts", `merge({}, body.n)`: "merge cannot take", `fromPairs([[1, 2]])`: "key must be text", `fromPairs([1])`: "pairs",
		`fromBase64("/w==")`: "not UTF-8", `body.name[0:1]`: "not UTF-8", `{(fromBase64("/w==")): 1}`: "not UTF-8",
		`body.n / 0`: "infinite", `[0 / (body.n - 1)]`: "not a number", `toJSON(body.n / 0)`: "infinite",
	})
}

func TestTimes(t *testing.T) {
	in := withBody(`{"at":"2026-01-31T14:00:00.5+02:00","ms":1769860800500,"n":1}`)
	checkValues(t, in, map[string]string{
		`date(body.at)`: `"2026-01-31T12:00:00.5Z"`, `string(date("2026-01-31"))`: `"2026-01-31T00:00:00Z"`,
		`date("31/01/2026", "02/01/2006").Unix()`: `1769817600`, `date(body.at).UnixMilli()`: `1769860800500`,
		`date(body.at).Format("2006-01")`: `"2026-01"`, `date(body.gone).Unix()`: `null`,
		`fromUnixMilli(body.ms) == date(body.at)`: `true`, `fromUnix(body.ms / 1000) == date(body.at)`: `true`,
		`date(body.at) + duration("36h")`: `"2026-02-02T00:00:00.5Z"`, `date(body.at) - duration("1s") < date(body.at)`: `true`,
		`date("2026-01-02") - date("2026-01-01")`: `"24h0m0s"`, `(duration("1m") - duration("30s")).Seconds()`: `30`,
		`now() == now() and now() > date("2020-01-01")`: `true`,
	})
	checkErrors(t, in, map[string]string{
		`date("soon")`: `date cannot read this text as a time, at column 1 of the expression: "soon"`, `duration("3d")`: "duration cannot read",
		`fromUnix(body.ms)`: "years 0 to 9999", `date("9999-12-31") + duration("24h")`: "years 0 to 9999",
		`date("9000-01-01") - date("1000-01-01")`: "292 years", `date(body.at) > body.at`: "cannot compare a time with text",
		`body.n + duration("1s")`: "cannot take", `body.at.Unix()`: "Unix cannot take text",
	})
}

func TestWholeNumbersAreExact(t *testing.T) {
	hundred := strings.Repeat("9", 100)
	in := withBody(`{"id":18446744073709551615,"max":9223372036854775807,"low":-` + hundred + `}`)
	checkValues(t, in, map[string]string{
		`string(body.id)`: `"18446744073709551615"`, `[1, 18_446_744_073_709_551_615, 2]`: `[1,18446744073709551615,2]`,
		`"é" != "" and body.id == 18446744073709551615`: `true`, `body.id in [18446744073709551614]`: `false`,
		`body.low == -` + hundred: `true`, `-9223372036854775808 + 1`: `-9223372036854775807`, `abs(body.low)`: hundred,
		`int("18446744073709551615") == int(body.id)`: `true`, `body.id % 10`: `5`, `max(1, body.id)`: `18446744073709551615`,
		`round(body.max)`: `9223372036854775807`, `type(body.id)`: `"int"`, `"18446744073709551615"`: `"18446744073709551615"`,
	})
	checkErrors(t, in, map[string]string{
		`sum([body.max, 1])`: "does not fit", `int(1e19)`: "does not fit", `1e308 * 10`: "does not fit", `body.id + 1`: "more than 64 bits",
	})
	edges := []int64{math.MinInt64, math.MinInt64 + 1, -1 << 32, -2, -1, 0, 1, 2, 1 << 31, 1 << 32, math.MaxInt64}
	for operator, exact := range map[string]func(z, x, y *big.Int) *big.Int{"+": (*big.Int).Add, "-": (*big.Int).Sub, "*": (*big.Int).Mul} {
		for _, a := range edges {
			for _, b := range edges {
				got, err := evalJSON(t, "body[0] "+operator+" body[1]", withBody(fmt.Sprintf("[%d,%d]", a, b)))
				if want := exact(new(big.Int), big.NewInt(a), big.NewInt(b)); want.IsInt64() != (err == nil) || err == nil && got != want.String() {
					t.Errorf("%d %s %d = %s, %v", a, operator, b, got, err)
				}
			}
		}
	}
}

func TestNames(t *testing.T) {
	m := &message.Message{Origin: "ORDERS", Exchange: "shop", Body: []byte("a,b"), Properties: message.Properties{Type: "Order", Priority: 3, Timestamp: time.Unix(60, 0)}}
	checkValues(t, NewInput(m, nil), map[string]string{
		`[origin, text, isJSON(), death, death.queue]`: `["ORDERS","a,b",false,null,null]`,
		`properties`: `{"priority":3,"timestamp":"1970-01-01T00:01:00Z","type":"Order"}`, `properties.app_id == nil`: `true`,
		`date(properties.timestamp).Unix()`: `60`, `exchange`: `"shop"`,
	})
	checkValues(t, NewInput(m, &message.Death{Queue: "q", Key: "k", Reason: "rejected", Count: 2}), map[string]string{
		`death`: `{"count":2,"exchange":"","key":"k","queue":"q","reason":"rejected"}`,
	})
	checkValues(t, NewInput(m, &message.Death{Consumer: "c", Reason: "terminated", Note: "bad", Count: 1}), map[string]string{
		`death`: `{"consumer":"c","count":1,"error":"bad","reason":"terminated"}`,
	})
	checkValues(t, withBody(""), map[string]string{`[body, body.a, text, isJSON()]`: `[null,null,"",false]`})
	checkValues(t, withBody("null"), map[string]string{`isJSON()`: `true`})

	where, err := CompileParkedCondition(`reason == "refused" and detail contains "full" and route == "r" and attempts > 1 and origin == "ORDERS"`)
	if err != nil {
		t.Fatal(err)
	}
	for attempts, want := range map[int]bool{1: false, 2: true} {
		if got, err := where.Matches(NewParkedInput(m, nil, Parked{Reason: "refused", Detail: "is full", Route: "r", Attempts: attempts})); got != want || err != nil {
			t.Errorf("after %d attempts: %v, %v", attempts, got, err)
		}
	}
}

func TestCompileRejects(t *testing.T) {
	for source, want := range map[string]string{
		`properties.typ`: "not a property", `"typ" in properties`: "not a property", `death.note`: "death has no field", `propertis.type`: "write properties.type",
		`reason`: "only in a --where on parked messages", `Order`: "write 'Order'", `{body.a}`: "write body.a", `let n = 1; n + depth`: "body.depth",
		`[{a: 1}, {b: 2}, id > 1]`: "at column 21", `[{a: 1}, {b: 2}, größe]`: "write [{a: 1}, {b: 2}, body.größe]",
		`{a: 1`: "brace has no partner", `md5(id)`: "md5 is not available", `sha256()`: "not enough arguments", `isJSON`: "isJSON()", `now().Year()`: "only method calls", `body.a.Format()`: "only method calls",
		`date(id, id, id)`: "UTC", `replaceRegex(id, id, id)`: "in quotes", `replaceRegex(id, "(", id)`: "regexp", `let text = 1; text`: "redeclare",
		`headers["Router-Message-Type"]`: "use properties.type", strings.Repeat("9", 101): "100 digits", ``: "empty",
	} {
		if _, err := Compile(source); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want one line with %q", source, err, want)
		}
	}
}

func TestScalar(t *testing.T) {
	long := strings.Repeat("9", 101)
	in := withBody(`{"s":"\u0061","f":1.50,"id":18446744073709551615,"long":` + long + `}`)
	for source, want := range map[string]message.Value{
		`body.s`: message.Text("a"), `body.f`: message.Float64(1.5), `1 + 1`: message.Integer[int64](2), `true`: message.Bool(true),
		`body.id`: message.Text("18446744073709551615"), `body.long`: message.Text(long), `fromUnix(0)`: message.Text("1970-01-01T00:00:00Z"),
	} {
		result, _ := mustExpression(t, source).Eval(in)
		if got, err := result.Scalar(); err != nil || got.Kind() != want.Kind() || got.String() != want.String() {
			t.Errorf("%s = %v, %v; want %v", source, got, err, want)
		}
	}
	for _, source := range []string{`body`, `[1]`, `body.f / 0`} {
		result, _ := mustExpression(t, source).Eval(in)
		if got, err := result.Scalar(); err == nil {
			t.Errorf("%s = %v", source, got)
		}
	}
}

// batchOf has n events. From about 40,000 on, a list that is made of them is computed again when it is read.
func batchOf(n int) string {
	events := make([]string, n)
	for i := range events {
		events[i] = fmt.Sprintf(`{"n":%d,"price":1.50}`, i)
	}
	return `{"events":[` + strings.Join(events, ",") + `],"tenant":"t"}`
}

func TestElementsOfALongListKeepTheirVariables(t *testing.T) {
	const n = 50_000
	result, err := mustExpression(t, `map(["t"], let t = #; map(body.events, {event: #, tenant: t, again: body.tenant}))[0]`).Eval(withBody(batchOf(n)))
	if err != nil {
		t.Fatal(err)
	}
	elements, err := result.Elements()
	if err != nil {
		t.Fatal(err)
	}
	count := 0
	for element := range elements {
		got, err := element.AppendJSON(nil)
		if want := fmt.Sprintf(`{"event":{"n":%d,"price":1.50},"tenant":"t","again":"t"}`, count); string(got) != want || err != nil {
			t.Fatalf("got %s, %v; want %s", got, err, want)
		}
		count++
	}
	if count != n {
		t.Errorf("got %d elements", count)
	}
	result, _ = mustExpression(t, `body`).Eval(withBody(`{}`))
	if _, err := result.Elements(); err == nil || !strings.Contains(err.Error(), "an object") {
		t.Errorf("for an object: %v", err)
	}
}

func TestElementsDoNotEndSilentlyAtALimit(t *testing.T) {
	// One pass over this list takes more than half of the steps.
	in := withBody(`{"s":"` + strings.Repeat("x", 10_000) + `","l":[` + strings.Repeat("1,", 9_999) + `1]}`)
	result, err := mustExpression(t, `map(body.l, body.s)`).Eval(in)
	if err != nil {
		t.Fatal(err)
	}
	elements, _ := result.Elements()
	for pass, wantError := range []bool{false, true} {
		all := slices.Collect(elements)
		if _, err := all[len(all)-1].AppendJSON(nil); (err != nil) != wantError {
			t.Errorf("pass %d ends with %v after %d elements", pass, err, len(all))
		}
	}
}

// doubling writes 40 lets, each of which uses the one before it twice.
func doubling(first, step string) string {
	source := "let v0 = " + first + "; "
	for i := range 40 {
		source += fmt.Sprintf("let v%d = %s; ", i+1, strings.ReplaceAll(step, "V", fmt.Sprint("v", i)))
	}
	return source + "v40"
}

func TestResultsAreBounded(t *testing.T) {
	const limit = "the expression takes too m"
	checkErrors(t, withBody(`{"s":"`+strings.Repeat("x", 10_000)+`","l":[`+strings.Repeat("1,", 9_999)+`1]}`), map[string]string{
		doubling(`body.s`, `V + V`): limit, doubling(`body`, `[V, V]`): limit, doubling(`1`, `{a: V, b: V}`): limit,
		doubling(`{a: 1}`, `{a: [V.a, V.a]}`): limit, doubling(`[body.s]`, `concat(V, V)`): limit, doubling(`"\""`, `toJSON(V)`): limit,
		`replace(body.s, "x", body.s)`: limit, `replaceRegex(body.s, "", body.s)`: limit, `repeat(body.s, 9223372036854775807)`: limit,
		`join(map(body.l, ""), body.s)`: limit, `map(body.l, len(repeat("x", # * 1000000)))`: limit,
		`map(body.l, map(body.l, #))`: limit, `map(body.l, body.s)`: limit,
		`fromPairs(map(body.l, [string(#index), repeat("x", # * 1000)]))`: limit,
	})
}

func TestEncodedBodies(t *testing.T) {
	const text = " {\"city\":\"東京😀\"}\r\n"
	forms := map[string]string{
		"plain": text, "UTF-8": "\xef\xbb\xbf" + text,
		"UTF-16LE": "\xff\xfe \x00{\x00\"\x00c\x00i\x00t\x00y\x00\"\x00:\x00\"\x00\x71\x67\xac\x4e\x3d\xd8\x00\xde\"\x00}\x00\r\x00\n\x00",
		"UTF-16BE": "\xfe\xff\x00 \x00{\x00\"\x00c\x00i\x00t\x00y\x00\"\x00:\x00\"\x67\x71\x4e\xac\xd8\x3d\xde\x00\x00\"\x00}\x00\r\x00\n",
	}
	magic := map[string]string{
		"": "", "utf-8": "", "identity": "", "br": "", "gzip": "\x1f\x8b", "X-GZIP": "\x1f\x8b", "gzip:UTF-8": "\x1f\x8b", "gzip, UTF-8": "\x1f\x8b", "deflate": "\x78", "zstd": "\x28\xb5\x2f\xfd",
	}
	for name, form := range forms {
		for encoding, prefix := range magic {
			body, err := Compress(encoding, []byte(form))
			if err != nil || !bytes.HasPrefix(body, []byte(prefix)) || IsCompressed(encoding) != (prefix != "") {
				t.Fatalf("%s as %q: %q, %v", name, encoding, body, err)
			}
			for _, m := range []*message.Message{
				{Body: body, Properties: message.Properties{ContentEncoding: encoding}},
				{Body: body, Headers: message.Headers{{Name: "content-encoding", Value: message.Text(encoding)}}},
			} {
				in := NewInput(m, nil)
				checkValues(t, in, map[string]string{`[body.city, len(text), isJSON()]`: `["東京😀",17,true]`})
				if again, err := in.EncodeLikeBody([]byte(text)); err != nil || !bytes.Equal(again, body) {
					t.Errorf("%s as %q is encoded again as %q, %v", name, encoding, again, err)
				}
			}
		}
	}
}

func compressedInput(encoding string, body []byte) *Input {
	return NewInput(&message.Message{Body: body, Properties: message.Properties{ContentEncoding: encoding}}, nil)
}

func TestBodyThatCannotBeDecompressed(t *testing.T) {
	for _, encoding := range []string{"gzip", "deflate", "zstd"} {
		good, _ := Compress(encoding, []byte(`{"a":1}`))
		for _, bad := range [][]byte{[]byte(`{"a":1}`), good[:len(good)-1], good[:3]} {
			want := "cannot be decompressed as " + encoding
			checkErrors(t, compressedInput(encoding, bad), map[string]string{`body`: want, `text`: want, `isJSON()`: want})
			// The reader that failed is used again.
			checkValues(t, compressedInput(encoding, good), map[string]string{`body.a`: `1`})
		}
		checkValues(t, compressedInput(encoding, nil), map[string]string{`body`: `null`})
	}
}

func TestDecompressionStopsAtTheLimit(t *testing.T) {
	const limit = 64 << 20
	for _, encoding := range []string{"gzip", "zstd"} {
		full, err := Compress(encoding, bytes.Repeat([]byte("X"), limit))
		if err != nil {
			t.Fatal(err)
		}
		// The limits follow the decompressed size.
		checkValues(t, compressedInput(encoding, full), map[string]string{`len(text + "y")`: fmt.Sprint(limit + 1)})
		one, _ := Compress(encoding, []byte("x"))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for _, bomb := range [][]byte{append(full, one...), bytes.Repeat(full, 20)} {
			checkErrors(t, compressedInput(encoding, bomb), map[string]string{`text`: "limit of 64 MiB"})
		}
		runtime.ReadMemStats(&after)
		if took := after.TotalAlloc - before.TotalAlloc; took > limit/2 {
			t.Errorf("refusing %s allocated %d bytes", encoding, took)
		}
	}
	hugeWindow := []byte("\x28\xb5\x2f\xfd\x00\xa0\x09\x00\x00x")
	checkErrors(t, compressedInput("zstd", hugeWindow), map[string]string{`text`: "limit of 64 MiB"})
}

func TestPlainBodyIsNotCopied(t *testing.T) {
	m := &message.Message{Body: orderOfSize(1 << 10), Properties: message.Properties{ContentEncoding: "UTF-8"}}
	// The one allocation is the Input.
	if n := testing.AllocsPerRun(10, func() { _, _ = NewInput(m, nil).Document() }); n > 1 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzExpression(f *testing.F) {
	for _, source := range []string{
		`map(body.l, let x = #; {(string(x)): merge(body, {a: x})})`, `date(body.s).Format("06") + toJSON(flatten(body.l))`, `18446744073709551615 % body.l[0]`,
		`replaceRegex(substring(text, -3), "a", "$0")`, `fromUnix(body.l[1]) - now() + duration("1h")`, `join(keys(fromPairs(toPairs(properties))))`,
	} {
		f.Add(source, `{"l":[1,2.50,["\u0061"]],"s":"2026-01-31"}`)
	}
	f.Fuzz(func(t *testing.T, source, body string) {
		if _, err := Compile(source); err != nil {
			return
		}
		if got, err := evalJSON(t, source, withBody(body)); err == nil && !json.Valid([]byte(got)) {
			t.Errorf("%s wrote %q", source, got)
		}
	})
}

func BenchmarkLastOfManyFields(b *testing.B) {
	var body strings.Builder
	for i := 0; body.Len() < 1000; i++ {
		fmt.Fprintf(&body, `"field_%d":%s,`, i, []string{`"value"`, "12345", "true"}[i%3])
	}
	condition, m := mustCondition(b, `body.amount > 10000`), &message.Message{Body: []byte("{" + body.String() + `"amount":20000}`)}
	b.ReportAllocs()
	for b.Loop() {
		if matched, err := condition.Matches(NewInput(m, nil)); !matched {
			b.Fatal(err)
		}
	}
}

func BenchmarkMapOverBatch(b *testing.B) {
	x := mustExpression(b, `map(body.events, {event: #, tenant: body.tenant})`)
	for _, n := range []int{10, 1000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			m := &message.Message{Body: []byte(batchOf(n))}
			for b.Loop() {
				result, err := x.Eval(NewInput(m, nil))
				if err == nil {
					_, err = result.AppendJSON(nil)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestReplaceRegexPaysForWhatItReadsAgain(t *testing.T) {
	checkErrors(t, withBody(strings.Repeat("a", 6000)), map[string]string{`replaceRegex(text, "a*b|a", "x")`: "too many steps"})
	checkValues(t, withBody(strings.Repeat("a b", 100_000)), map[string]string{`len(replaceRegex(text, "\\s+|^a", ""))`: "199999"})
}

func TestReplaceRegexAgreesWithGo(t *testing.T) {
	patterns := []string{``, `a*`, `^a`, `(?m)^|$`, `\b`, `\Ba`, `(?i)(A)|(é+)`, `\Qa`, `.`, `a*b|a`}
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.SampledFrom(patterns).Draw(t, "pattern")
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"a", "b", "é", " ", "\n", "\xc3"})).Draw(t, "text"), "")
		x, err := Compile(fmt.Sprintf(`replaceRegex(text, %q, "<$1>")`, pattern))
		if err != nil {
			t.Fatal(err)
		}
		result, err := x.Eval(withBody(text))
		if got, _ := result.AsText(); err != nil || got != regexp.MustCompile(pattern).ReplaceAllString(text, "<$1>") {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestErrorOfTheBodyNamesNoColumn(t *testing.T) {
	notCompressed := &message.Message{Body: []byte("{}"), Properties: message.Properties{ContentEncoding: "gzip"}}
	for source, in := range map[string]*Input{`body.a`: withBody(`{"a": }`), `text`: NewInput(notCompressed, nil), `isJSON()`: NewInput(notCompressed, nil)} {
		if _, err := evalJSON(t, source, in); err == nil || strings.Contains(err.Error(), "column") {
			t.Errorf("%s: got %v, want an error without a column", source, err)
		}
	}
}
