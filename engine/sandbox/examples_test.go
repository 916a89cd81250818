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
	"wasmrouter/test/guests/tiny"
	"wasmrouter/test/toolchains"
)

// example is a guest from guests/examples.
type example struct {
	language    string
	build       func(testing.TB, string) []byte
	dir, config string
}

var goExample = example{"Go", buildGo, "guests/examples/triage", `{"threshold":1000}`}

func buildGo(tb testing.TB, dir string) []byte {
	tb.Helper()
	if testing.Short() {
		tb.Skip("compiling a guest takes seconds")
	}
	return toolchains.Go(tb, dir)
}

// load is slow, so each test calls it once.
func (e example) load(tb testing.TB) (g *Guest, binary []byte) {
	tb.Helper()
	binary = e.build(tb, e.dir)
	spec := save(tb, binary, 64<<20)
	spec.Config = []byte(e.config)
	return mustLoad(tb, spec, quiet), binary
}

// unmetered runs a module as it was built, on wazero alone.
type unmetered struct {
	tb             testing.TB
	memory         api.Memory
	buffer, handle api.Function
	stack          [1]uint64
}

func loadUnmetered(tb testing.TB, settings wazero.RuntimeConfig, binary []byte, config string) *unmetered {
	ctx := tb.Context()
	// The cache on disk only saves time, so the test can run without it.
	if folder, err := cacheFolder(binary); err == nil {
		if cache, err := wazero.NewCompilationCacheWithDir(folder); err == nil {
			tb.Cleanup(func() { cache.Close(context.Background()) })
			settings = settings.WithCompilationCache(cache)
		}
	}
	r := wazero.NewRuntimeWithConfig(ctx, settings)
	tb.Cleanup(func() { r.Close(context.Background()) })
	wasi_snapshot_preview1.MustInstantiate(ctx, r)
	m, err := r.InstantiateWithConfig(ctx, binary, wazero.NewModuleConfig().WithStartFunctions(exportInitialize).WithSysNanotime().WithSysWalltime())
	if err != nil {
		tb.Fatal(err)
	}
	p := &unmetered{tb: tb, memory: m.Memory(), buffer: m.ExportedFunction(exportBuffer), handle: m.ExportedFunction("router_init")}
	if p.handle != nil {
		p.call(ctx, []byte(config))
	}
	p.handle = m.ExportedFunction("router_classify")
	return p
}

func (p *unmetered) run(ctx context.Context, f api.Function, size int) uint64 {
	p.stack[0] = uint64(size)
	if err := f.CallWithStack(ctx, p.stack[:]); err != nil {
		p.tb.Fatal(err)
	}
	return p.stack[0]
}

func (p *unmetered) call(ctx context.Context, input []byte) []byte {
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

// wantUnmeteredAnswers checks that g answers as its module does without metering.
func wantUnmeteredAnswers(t *testing.T, g *Guest, binary []byte) {
	original := loadUnmetered(t, wazero.NewRuntimeConfig(), binary, string(g.spec.Config))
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
		t.Errorf("the messages got only the verdicts %v", seen)
	}
	_, err := g.Classify(t.Context(), &message.Message{Body: make([]byte, g.spec.Memory-1024)})
	wantTooLarge(t, err)
}

func TestCallAllocatesTwice(t *testing.T) {
	g := mustLoad(t, save(t, tiny.FaultyGuests()[0].Bytes(), 1<<20), quiet)
	m := &message.Message{Subject: strings.Repeat("x", 1024)}
	allocations := testing.AllocsPerRun(100, func() {
		if v, err := g.Classify(t.Context(), m); err != nil || len(v.Outputs) != 1 {
			t.Fatal(v, err)
		}
	})
	if allocations > 2 {
		t.Errorf("a call allocates %v times", allocations)
	}
}

// medianTimes runs the functions in turn, batch calls at a time, and returns the
// median nanoseconds of a call for each. A busy machine then slows them all equally.
func medianTimes(b *testing.B, batch int, calls ...func()) []float64 {
	times := make([][]time.Duration, len(calls))
	for b.Loop() {
		for i, call := range calls {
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

func BenchmarkMetering(b *testing.B) { b.Run(goExample.language, goExample.benchmarkMetering) }

// benchmarkMetering passes a frame that is already encoded. BenchmarkHost measures the encoding.
func (e example) benchmarkMetering(b *testing.B) {
	g, binary := e.load(b)
	input, ctx := frameOf(order(29, 0)), b.Context()
	unbounded := loadUnmetered(b, wazero.NewRuntimeConfig(), binary, e.config)
	deadline := loadUnmetered(b, wazero.NewRuntimeConfig().WithCloseOnContextDone(true), binary, e.config)
	metered := func() {
		in, _, err := g.call(ctx, classifyHandler, func(f frame) frame { return f.raw(input) })
		if err != nil {
			b.Fatal(err)
		}
		g.pool.put(in)
	}
	ns := medianTimes(b, 10, metered, func() { unbounded.call(ctx, input) }, func() { deadline.call(ctx, input) })
	b.ReportMetric(ns[0], "ns/metered")
	b.ReportMetric(ns[0]/ns[1], "metered/unbounded")
	b.ReportMetric(ns[2]/ns[0], "deadline/metered")
}

// BenchmarkHost compares Classify with one copy and one wazero call, on a guest that only names one output.
func BenchmarkHost(b *testing.B) {
	idle := module(marker, buffer, classifier(tiny.Answer(0, 19)))
	idle.Data = encode(func(f frame) frame { return f.u32(tagSend).u32(7).text("out").u32(0) })
	m, ctx := &message.Message{Subject: "orders.new", Body: make([]byte, 1024)}, b.Context()
	bare := loadUnmetered(b, wazero.NewRuntimeConfig(), idle.Bytes(), "")
	g := mustLoad(b, save(b, idle.Bytes(), 1<<20), quiet)
	host := func() {
		if _, err := g.Classify(ctx, m); err != nil {
			b.Fatal(err)
		}
	}
	ns := medianTimes(b, 1000, host, func() {
		bare.memory.Write(1024, m.Body)
		bare.run(ctx, bare.handle, len(m.Body))
	})
	b.ReportMetric(ns[0], "ns/host")
	b.ReportMetric(ns[0]/ns[1], "host/bare")
	b.ReportMetric(testing.AllocsPerRun(100, host), "allocs/host")
}
