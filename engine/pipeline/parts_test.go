package pipeline

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// loadRules loads a route from NATS that has these keys. Its outputs say broker = "n".
func loadRules(t *testing.T, keys string) *config.Rules {
	t.Helper()
	path := filepath.Join(t.TempDir(), "routes.toml")
	text := "brokers.n.url = 'nats://localhost:1'\n[routes.r]\nfrom = { broker = 'n', stream = 'S', subjects = ['in'] }\n" + keys
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	plan, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return &plan.Routes[0].Rules
}

const plainOutput = "to.a = { broker = 'n', subject = 'a' }\n"

type transformFunc func(m *message.Message) ([]Transformed, error)

func (f transformFunc) Transform(_ context.Context, m *message.Message) ([]Transformed, error) {
	return f(m)
}
func (transformFunc) Digest() string { return "" }

// words answers with a message for each word of the body, and fails on the word "trap".
var words = transformFunc(func(m *message.Message) (answer []Transformed, err error) {
	for word := range strings.FieldsSeq(strings.Trim(string(m.Body), `"`)) {
		if word == "trap" {
			return nil, message.NewFailure(message.GuestFailed, "trap")
		}
		answer = append(answer, Transformed{Body: []byte(word)})
	}
	return answer, nil
})

func process(t *testing.T, p *Pipeline, m message.Message, identity byte) *Result {
	t.Helper()
	r, err := p.Process(t.Context(), &broker.Delivery{Message: &m, Identity: message.Identity{identity}})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func body(text string) message.Message {
	return message.Message{ID: "m", Subject: "in", Body: []byte(text)}
}

func describe(r *Result) string {
	got := []string{r.Dropped.String()}
	if r.Failure != nil {
		got = append(got, r.Failure.Error())
	}
	for _, out := range r.Outputs {
		for _, o := range out.Messages {
			if o.Failure != nil {
				got = append(got, fmt.Sprintf("%s:%s", o.Part.Place, o.Failure.Reason))
			} else {
				got = append(got, fmt.Sprintf("%s:%s=%s", o.Job.Address, o.Job.Message.ID, o.Job.Message.Body))
			}
		}
	}
	return strings.TrimSpace(strings.Join(got, " "))
}

func TestSteps(t *testing.T) {
	const splitEvents = "split = 'body.e'\n"
	for name, c := range map[string]struct {
		keys   string
		guests Guests
		body   string
		want   string
	}{
		"elements keep their bytes": {splitEvents + plainOutput, Guests{}, `{"e": [{ "n": 1.0 }, "x", null]}`, `a:m#1={ "n": 1.0 } a:m#2="x" a:m#3=null`},
		"lines stay text":           {`split = 'split(text, "\n")'` + "\n" + plainOutput, Guests{}, "x\n{}", "a:m#1=x a:m#2={}"},
		"an empty list":             {splitEvents + plainOutput, Guests{}, `{"e": []}`, "dropped"},
		"a missing list":            {splitEvents + plainOutput, Guests{}, `{}`, "transform_failed: split: expected a list"},
		"no JSON":                   {splitEvents + plainOutput, Guests{}, `{`, "transform_failed: split: the body is not JSON"},
		"too many parts":            {splitEvents + plainOutput, Guests{}, `{"e": [` + strings.Repeat("0,", MaxParts) + `0]}`, "transform_failed: the message would have more than 10000 parts"},
		"too large in all": {
			plainOutput, Guests{Transform: transformFunc(func(*message.Message) ([]Transformed, error) {
				return slices.Repeat([]Transformed{{KeepBody: true}}, 66), nil
			})}, strings.Repeat("x", 1<<20), "transform_failed: what is made of the message would be more than 64 MiB larger",
		},
		"an output routes by what it removes, and the next still sees it": {
			"to.a = { broker = 'n', subject = 'a.{body.k}', remove = ['body.k'] }\nto.b = { broker = 'n', subject = 'b', when = 'body.k == 1' }",
			Guests{}, `{"k":1}`, `a.1:m={} b:m={"k":1}`,
		},
		"one failed edit stops every output": {
			splitEvents + plainOutput + "to.b = { broker = 'n', subject = 'b', set.body.k.x = '1' }", Guests{}, `{"e": [{}, {"k": 1}]}`, "transform_failed: part 2: ",
		},
		"one unmatched part stops the rest": {splitEvents + "to.a = { broker = 'n', subject = 'a', when = 'body > 1' }", Guests{}, `{"e": [2, 1]}`, "unmatched: part 2: "},
		"one bad address does not":          {splitEvents + "to.a = { broker = 'n', subject = 'a.{body}' }", Guests{}, `{"e": ["x y", 1]}`, "1:bad_address a.1:m#2=1"},
		"a guest's one message":             {plainOutput, Guests{Transform: words}, " x ", "a:m=x"},
		"a guest's parts of parts":          {splitEvents + plainOutput, Guests{Transform: words}, `{"e": ["x y", "", "z"]}`, "a:m#1#1=x a:m#1#2=y a:m#3=z"},
		"a guest fails on one part":         {splitEvents + plainOutput, Guests{Transform: words}, `{"e": ["x", "trap"]}`, "guest_failed: part 2: trap"},
		"an output's guest": {
			plainOutput + "to.b = { broker = 'n', subject = 'b' }", Guests{OutputTransforms: []Transformer{words, nil}}, "x y", "a:m#1=x a:m#2=y b:m=x y",
		},
		"an output's guest leaves nothing": {plainOutput, Guests{OutputTransforms: []Transformer{words}}, " ", "dropped"},
		"a guest sets a reserved header": {
			plainOutput, Guests{Transform: transformFunc(func(*message.Message) ([]Transformed, error) {
				return []Transformed{{Change: message.Change{SetHeaders: []message.Header{{Name: "Nats-Rollup"}}}}}, nil
			})}, "", "guest_failed: ",
		},
	} {
		r := process(t, New(loadRules(t, c.keys), c.guests), body(c.body), 1)
		got := describe(r)
		if r.Failure == nil && got != c.want || !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %.200q, want %q", name, got, c.want)
		}
		if r.Failure != nil && len(r.Outputs) > 0 || string(r.Delivery.Message.Body) != c.body {
			t.Errorf("%s: a failure left outputs, or the original was changed", name)
		}
	}
}

func keysOf(r *Result) (keys []string, parts []broker.PartKey) {
	for _, out := range r.Outputs {
		for _, o := range out.Messages {
			keys, parts = append(keys, o.Job.Key()), append(parts, o.Part.Key)
		}
	}
	return keys, parts
}

func countShared[T comparable](a, b []T) (n int) {
	for _, item := range a {
		if slices.Contains(b, item) {
			n++
		}
	}
	return n
}

func TestKeysOfParts(t *testing.T) {
	p := New(loadRules(t, "split = 'body'\n"+plainOutput+"to.b = { broker = 'n', subject = 'b', set.headers.At = 'string(now())' }"), Guests{})
	keys, parts := keysOf(process(t, p, body("[1,1,2]"), 1))
	if len(slices.Compact(slices.Sorted(slices.Values(keys)))) != 6 || len(broker.PartKeys{}.With(parts...)) != 6 {
		t.Fatalf("equal elements, or two outputs, share a key: %v, %v", keys, parts)
	}
	for name, c := range map[string]struct {
		body                string
		identity            byte
		wantKeys, wantParts int
	}{
		"the same delivery after a crash": {"[1,1,2]", 1, 6, 6},
		"a redrive, or an equal batch":    {"[1,1,2]", 2, 0, 6},
		"another element in one place":    {"[1,3,2]", 1, 4, 4},
	} {
		otherKeys, otherParts := keysOf(process(t, p, body(c.body), c.identity))
		if gotKeys, gotParts := countShared(keys, otherKeys), countShared(parts, otherParts); gotKeys != c.wantKeys || gotParts != c.wantParts {
			t.Errorf("%s shares %d duplicate keys and %d part keys, want %d and %d", name, gotKeys, gotParts, c.wantKeys, c.wantParts)
		}
	}
}

func TestDedupeBy(t *testing.T) {
	p := New(loadRules(t, "split = 'body'\nto.a = { broker = 'n', subject = 'a', dedupe_by = '[body.t, body.k]' }"), Guests{})
	for _, c := range []struct {
		first, second string
		merged        int
	}{
		{`[{"t":1,"k":1}]`, `[{"t":1,"k":2}, {"t":1,"k":1,"more":0}]`, 1},
		{`[{"t":1,"k":1}]`, `[{"t":1,"k":"1"}]`, 0},
		{`[{"t":1}]`, `[{"t":1}]`, 0},
		{`[{"t":1,"k":""}]`, `[{"t":1,"k":""}]`, 0},
		{`[{"t":1,"k":1}]`, `[{"t":1,"k":1}, {"t":1,"k":1}]`, 1},
	} {
		first, _ := keysOf(process(t, p, body(c.first), 1))
		second, _ := keysOf(process(t, p, body(c.second), 2))
		if got := countShared(second, first); got != c.merged {
			t.Errorf("after %s, %d parts of %s are merged, want %d", c.first, got, c.second, c.merged)
		}
	}
}

func TestChangedMessageHasItsOwnMark(t *testing.T) {
	p := New(loadRules(t, "split = 'body'\nto.a = { broker = 'n', subject = 'a', set.body.n = '1' }"), Guests{})
	if m := process(t, p, body("[{}]"), 1).Outputs[0].Messages[0].Job.Message; m.Mark == "" || m.HasCopiedMark() {
		t.Errorf("the next route would not count the hops of a changed message, whose mark is %q", m.Mark)
	}
}

func TestCompressedBodyStaysCompressed(t *testing.T) {
	m := body("")
	m.Properties.ContentEncoding = "gzip"
	m.Body, _ = expr.Compress("gzip", []byte(`["x y"]`))
	r := process(t, New(loadRules(t, "split = 'body'\n"+plainOutput), Guests{Transform: words}), m, 1)
	var got []string
	for _, o := range r.Outputs[0].Messages {
		plain, err := expr.Decompress("gzip", o.Job.Message.Body)
		got = append(got, fmt.Sprint(string(plain), " ", o.Job.Message.Properties.ContentEncoding, " ", err))
	}
	if want := []string{"x gzip <nil>", "y gzip <nil>"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

type divertTo string

func (d divertTo) Decide(context.Context, FailedMessage) (PolicyDecision, error) {
	return PolicyDecision{Action: Divert, Output: string(d)}, nil
}
func (divertTo) Digest() string { return "" }

func TestDivertPassesTheSteps(t *testing.T) {
	rules := loadRules(t, "split = 'body'\nto.a = { broker = 'n', subject = 'a', when = 'body.ok', remove = ['body.card'] }")
	p := New(rules, Guests{Policy: divertTo("a")})
	for original, want := range map[string]string{`[{"card":1}]`: "a:m#1={}", `{"card":1}`: "", `[{},"card"]`: ""} {
		r := process(t, p, body(original), 1)
		advice, err := p.AskPolicy(t.Context(), r, *r.Failure, 1)
		if got := describe(&Result{Outputs: []Output{advice.Divert}}); err != nil || got != want || want == "" && (advice.Action != Park || advice.Overruled == "") {
			t.Errorf("%s: got %q, %+v, %v; want %q", original, got, advice, err, want)
		}
	}
}

func TestOrderKeys(t *testing.T) {
	p := New(loadRules(t, "split = 'body'\norder_by = 'body.k'\n"+plainOutput), Guests{Policy: divertTo("a")})
	for batch, want := range map[string]int{
		`[{"k":7},{"k":"7"},{"k":7.0}]`: 1,
		`[{},{"k":null}]`:               1,
		`[{"k":1},{"k":2},{}]`:          3,
		`[{"k":[1,2]},{"k":[1,3]}]`:     2,
	} {
		if r := process(t, p, body(batch), 1); len(r.OrderKeys) != want {
			t.Errorf("%s has the keys %v, want %d", batch, r.OrderKeys, want)
		}
	}
	p = New(loadRules(t, "order_by = 'body.k'\n"+plainOutput), Guests{Transform: words})
	if r := process(t, p, body("trap"), 1); !r.ParkAtOnce {
		t.Error("a message whose key is not known would be retried, out of order")
	}
}

func TestDedupeByMergesNoMessagesThatLackTheValueOrDifferInIt(t *testing.T) {
	for _, c := range []struct {
		dedupeBy, first, second string
		merged                  int
	}{
		{`{t: body.t, k: body.k}`, `{"t":1,"k":1}`, `{"k":1,"t":1}`, 1},
		{`{t: body.t, k: body.k}`, `{"t":1,"n":1}`, `{"t":1,"n":2}`, 0},
		{`[subject, [body.k]]`, `{"n":1}`, `{"n":2}`, 0},
		{`body.k`, `{"k":{},"n":1}`, `{"k":{},"n":2}`, 0},
		{`body`, `{"note":null}`, `{"note":null}`, 1},
		{`body.k`, `{"k":"\u0061"}`, `{"k":"a"}`, 1},
		{`body.k`, `{"k":"\ud800"}`, `{"k":"\ud801"}`, 0},
		{`body.k`, "{\"k\":\"caf\xe9\"}", "{\"k\":\"caf\xe8\"}", 0},
	} {
		p := New(loadRules(t, "to.a = { broker = 'n', subject = 'a', dedupe_by = '"+c.dedupeBy+"' }"), Guests{})
		first, _ := keysOf(process(t, p, body(c.first), 1))
		second, _ := keysOf(process(t, p, body(c.second), 2))
		if got := countShared(second, first); got != c.merged {
			t.Errorf("%s merges %q with %q %d times, want %d", c.dedupeBy, c.second, c.first, got, c.merged)
		}
	}
}

func TestPartIsNotMergedWithOneThatAnEarlierAttemptStored(t *testing.T) {
	attempt := func(subject string) Output {
		p := New(loadRules(t, "split = 'body'\nto.a = { broker = 'n', subject = '"+subject+"', dedupe_by = 'body.k' }"), Guests{})
		return process(t, p, body(`[{"k":1,"r":"a.b"}, {"k":1,"r":"c"}, {"k":2,"r":"a.b"}]`), 1).Outputs[0]
	}
	stored, redriven := attempt("a.{body.r}").Messages[1], attempt("a.{body.r|escape}")
	left := redriven.Unconfirmed(broker.PartKeys{stored.Part.Key})
	if len(left) != 2 || left[0].Part.Place != "1" || left[1].Part.Place != "3" {
		t.Fatalf("the redrive sends %+v, want parts 1 and 3", left)
	}
	if left[0].Job.Identity == stored.Job.Identity {
		t.Error("part 1 has the duplicate key under which part 2 was stored")
	}
	if left[1].Job.Identity != redriven.Messages[2].Job.Identity {
		t.Error("part 3 shares its value with no other part, but would not be merged with a producer's repeat")
	}
}

func TestGuestKeepsContentHeadersAndPropertiesEqual(t *testing.T) {
	header := func(name, value string) []message.Header {
		return []message.Header{{Name: name, Value: message.Text(value)}}
	}
	property := func(p message.Property, text string) []message.PropertyText {
		return []message.PropertyText{{Property: p, Text: text}}
	}
	for _, c := range []struct {
		change message.Change
		want   string
	}{
		{message.Change{SetProperties: property(message.ContentType, "new")}, "new utf-8 Content-Type=new"},
		{message.Change{SetProperties: property(message.ContentType, "")}, " utf-8"},
		{message.Change{SetHeaders: header("Content-Type", "new")}, "new utf-8 Content-Type=new"},
		{message.Change{SetHeaders: header("content-type", "new")}, "new utf-8 Content-Type=new content-type=new"},
		{message.Change{SetHeaders: header("Content-Type", "a"), SetProperties: property(message.ContentType, "b")}, "b utf-8 Content-Type=a"},
		{message.Change{SetHeaders: header("Content-Encoding", "br")}, "old br Content-Encoding=br Content-Type=old"},
		{message.Change{RemoveHeaders: []string{"Content-Type"}, SetProperties: property(message.ContentType, "new")}, "new utf-8"},
	} {
		m := &message.Message{Headers: header("Content-Type", "old"), Properties: message.Properties{ContentType: "old", ContentEncoding: "utf-8"}}
		made, err := Transform(t.Context(), transformFunc(func(*message.Message) ([]Transformed, error) { return []Transformed{{Change: c.change}}, nil }), m)
		if err != nil {
			t.Fatal(err)
		}
		got := made[0].Properties.ContentType + " " + made[0].Properties.ContentEncoding
		for _, h := range made[0].Headers {
			got += " " + h.Name + "=" + h.Value.String()
		}
		if got != c.want || m.Headers[0].Value.String() != "old" {
			t.Errorf("%v gives %q, want %q, and leaves the original with %v", c.change, got, c.want, m.Headers)
		}
	}
}
