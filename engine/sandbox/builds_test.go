package sandbox

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/test/guests/tiny"
	"wasmrouter/test/toolchains"
)

// examples are real builds, one for each language.
var examples = []struct {
	language    string
	build       func(testing.TB, string) []byte
	dir, config string
}{
	{"Go", toolchains.Go, "guests/examples/triage", `{"threshold":1000}`},
	{"Rust", toolchains.Rust, "guests/examples/cloudevents", `{"types":{"order.*":"orders"},"otherwise":"rest"}`},
	{"AssemblyScript", toolchains.AssemblyScript, "guests/examples/priority", `{}`},
}

// plain runs a module as it was built, on wazero alone.
type plain struct {
	tb             testing.TB
	memory         api.Memory
	buffer, handle api.Function
	stack          [1]uint64
}

func loadPlain(tb testing.TB, settings wazero.RuntimeConfig, binary []byte, config string) *plain {
	ctx := tb.Context()
	r := wazero.NewRuntimeWithConfig(ctx, settings)
	tb.Cleanup(func() { r.Close(context.Background()) })
	wasi_snapshot_preview1.MustInstantiate(ctx, r)
	m, err := r.InstantiateWithConfig(ctx, binary, wazero.NewModuleConfig().WithStartFunctions(exportInitialize).WithSysNanotime().WithSysWalltime())
	if err != nil {
		tb.Fatal(err)
	}
	p := &plain{tb: tb, memory: m.Memory(), buffer: m.ExportedFunction(exportBuffer), handle: m.ExportedFunction("router_init")}
	if p.handle != nil {
		p.call(ctx, []byte(config))
	}
	p.handle = m.ExportedFunction("router_classify")
	return p
}

func (p *plain) run(ctx context.Context, f api.Function, size int) uint64 {
	p.stack[0] = uint64(size)
	if err := f.CallWithStack(ctx, p.stack[:]); err != nil {
		p.tb.Fatal(err)
	}
	return p.stack[0]
}

func (p *plain) call(ctx context.Context, input []byte) []byte {
	p.memory.Write(uint32(p.run(ctx, p.buffer, len(input))), input)
	at := p.run(ctx, p.handle, len(input))
	answer, _ := p.memory.Read(uint32(at>>32), uint32(at))
	return answer
}

// order is a message that every example has to work through.
func order(fields, n int) *message.Message {
	m := &message.Message{Subject: "orders.new", Body: fmt.Appendf(nil, `{%s"specversion":"1.0","type":%q,"amount":%d}`,
		strings.Repeat(`"item":{"sku":"é-1","n":[1,2.5]},`, fields), []string{"order.new", "other"}[n%2], 37*n)}
	for i := range 8 {
		m.Headers = append(m.Headers, message.Header{Name: fmt.Sprint("Header-", i), Value: message.Text("value")})
	}
	m.Headers = append(m.Headers, message.Header{Name: "Priority", Value: message.Text([]string{"high", "low", "?"}[n%3])})
	return m
}

func frameOf(m *message.Message) []byte { return encode(func(f frame) frame { return f.message(m) }) }

func TestMeteringKeepsTheAnswersOfRealBuilds(t *testing.T) {
	for _, e := range examples {
		t.Run(e.language, func(t *testing.T) {
			t.Parallel()
			binary := e.build(t, e.dir)
			spec := save(t, binary, 64<<20)
			spec.Config = []byte(e.config)
			g, original := mustLoad(t, spec, quiet), loadPlain(t, wazero.NewRuntimeConfig(), binary, e.config)
			seen := map[string]bool{}
			for n := range 200 {
				m := order(n*n/20, n)
				switch n % 7 {
				case 5:
					m.Body = m.Body[:len(m.Body)/2]
				case 6:
					m.Body = fmt.Appendf(nil, `{"deep":%s%s,%s`, strings.Repeat("[", 3*n), strings.Repeat("]", 3*n), m.Body[1:])
				}
				want, err := decodeVerdict(string(original.call(t.Context(), frameOf(m))))
				if got, failed := g.Classify(t.Context(), m); err != nil || failed != nil || !reflect.DeepEqual(got, want) {
					t.Fatalf("message %d: metered %+v, %v; original %+v, %v", n, got, failed, want, err)
				}
				seen[fmt.Sprint(want.Choice, want.Outputs)] = true
			}
			if len(seen) < 3 {
				t.Errorf("the messages drew only %v", seen)
			}
			_, err := g.Classify(t.Context(), &message.Message{Body: make([]byte, spec.Memory-1024)})
			wantTooLarge(t, err)
		})
	}
}

func TestRustPanicIsQuoted(t *testing.T) {
	g := mustLoad(t, save(t, toolchains.Rust(t, "engine/sandbox/testdata/panicky"), 64<<20), quiet)
	_, err := g.Classify(t.Context(), provoking)
	wantFailure(t, err, "gave up on 1 bytes")
}

func TestAssemblyScriptAbortIsQuoted(t *testing.T) {
	g := mustLoad(t, save(t, toolchains.AssemblyScript(t, "guests/examples/priority"), 64<<20), quiet)
	// No real message makes it abort, so this frame claims a header name of 1 GiB.
	_, _, err := g.ask(t.Context(), classifyHandler, func(f frame) frame { return f.raw(make([]byte, 16)).u32(4).u32(1 << 30) })
	wantError(t, err, "it said: abort: Allocation too large")
}

func fullMemo() memo {
	m := memo{}
	for i := range memoEntries {
		m[fmt.Sprint(i)] = pipeline.Verdict{}
	}
	return m
}

func TestCallAllocatesTwice(t *testing.T) {
	g := mustLoad(t, save(t, tiny.Rogues()[0].Bytes(), 1<<20), quiet)
	m := &message.Message{Subject: strings.Repeat("x", 1024)}
	g.pool.hot.Load().verdicts = fullMemo()
	allocations := testing.AllocsPerRun(100, func() {
		if v, err := g.Classify(t.Context(), m); err != nil || len(v.Outputs) != 1 {
			t.Fatal(v, err)
		}
	})
	if allocations > 2 {
		t.Errorf("a call allocates %v times", allocations)
	}
}

// race runs the contenders in turn, batch calls at a time, and returns the
// median nanoseconds of a call for each. A busy machine then hurts all alike.
func race(b *testing.B, batch int, contenders ...func()) []float64 {
	times := make([][]time.Duration, len(contenders))
	for b.Loop() {
		for i, call := range contenders {
			began := time.Now()
			for range batch {
				call()
			}
			times[i] = append(times[i], time.Since(began))
		}
	}
	var medians []float64
	for _, t := range times {
		slices.Sort(t)
		medians = append(medians, float64(t[len(t)/2])/float64(batch))
	}
	b.ReportMetric(0, "ns/op")
	return medians
}

func classifying(b *testing.B, g *Guest, m *message.Message) func() {
	ctx := b.Context()
	return func() {
		if _, err := g.Classify(ctx, m); err != nil {
			b.Fatal(err)
		}
	}
}

// Each contender gets a frame that is already encoded: BenchmarkHost measures the rest.
func BenchmarkMetering(b *testing.B) {
	for _, e := range examples {
		b.Run(e.language, func(b *testing.B) {
			binary, m, ctx := e.build(b, e.dir), order(29, 0), b.Context()
			spec, input := save(b, binary, 64<<20), frameOf(m)
			spec.Config = []byte(e.config)
			unbounded := loadPlain(b, wazero.NewRuntimeConfig(), binary, e.config)
			deadline := loadPlain(b, wazero.NewRuntimeConfig().WithCloseOnContextDone(true), binary, e.config)
			g := mustLoad(b, spec, quiet)
			metered := func() {
				in, _, err := g.ask(ctx, classifyHandler, func(f frame) frame { return f.raw(input) })
				if err != nil {
					b.Fatal(err)
				}
				g.pool.put(in)
			}
			ns := race(b, 10, metered,
				func() { unbounded.call(ctx, input) }, func() { deadline.call(ctx, input) })
			b.ReportMetric(ns[0], "ns/metered")
			b.ReportMetric(ns[0]/ns[1], "metered/unbounded")
			b.ReportMetric(ns[2]/ns[0], "deadline/metered")
		})
	}
}

// The guest does nothing but name one output. The bare contender is one copy and one call.
func BenchmarkHost(b *testing.B) {
	idle := module(marker, buffer, classifier(tiny.Answer(0, 19)))
	idle.Data = encode(func(f frame) frame { return f.u32(tagSend).u32(7).text("out").u32(0) })
	m, ctx := &message.Message{Subject: "orders.new", Body: make([]byte, 1024)}, b.Context()
	bare := loadPlain(b, wazero.NewRuntimeConfig(), idle.Bytes(), "")
	host := classifying(b, mustLoad(b, save(b, idle.Bytes(), 1<<20), quiet), m)
	// With its memo full, the host decodes every answer.
	g := mustLoad(b, save(b, idle.Bytes(), 1<<20), quiet)
	g.pool.hot.Load().verdicts = fullMemo()
	novel := classifying(b, g, m)
	ns := race(b, 1000, host, novel, func() {
		bare.memory.Write(1024, m.Body)
		bare.run(ctx, bare.handle, len(m.Body))
	})
	b.ReportMetric(ns[0], "ns/host")
	b.ReportMetric(ns[0]/ns[2], "host/bare")
	b.ReportMetric(ns[1]/ns[2], "novel/bare")
	b.ReportMetric(testing.AllocsPerRun(100, novel), "allocs/novel")
}
