//go:build sdk

package sandbox

import (
	"testing"

	"wasmrouter/test/toolchains"
)

// The tests in this file need Rust and AssemblyScript. `make test-sdk` runs them.

var sdkExamples = []example{
	{"Rust", toolchains.Rust, "guests/examples/cloudevents", `{"types":{"order.*":"orders"},"otherwise":"rest"}`},
	{"AssemblyScript", toolchains.AssemblyScript, "guests/examples/priority", `{}`},
}

func TestMeteringKeepsTheAnswersOfSDKExamples(t *testing.T) {
	for _, e := range sdkExamples {
		t.Run(e.language, func(t *testing.T) {
			t.Parallel()
			g, binary := e.load(t)
			wantUnmeteredAnswers(t, g, binary)
		})
	}
}

func TestRustPanicIsQuoted(t *testing.T) {
	g := mustLoad(t, save(t, toolchains.Rust(t, "engine/sandbox/testdata/panicky"), 64<<20), quiet)
	_, err := g.Classify(t.Context(), oneByteMessage)
	wantFailure(t, err, "gave up on 1 bytes")
}

func TestRustTransforms(t *testing.T) {
	spec := save(t, toolchains.Rust(t, "engine/sandbox/testdata/panicky"), 64<<20)
	spec.Transform = true
	testTransformSDK(t, mustLoad(t, spec, quiet))
}

func TestAssemblyScriptAbortIsQuoted(t *testing.T) {
	g := mustLoad(t, save(t, toolchains.AssemblyScript(t, "guests/examples/priority"), 64<<20), quiet)
	// No real message makes it abort, so this frame claims a header name of 1 GiB.
	_, _, err := g.call(t.Context(), classifyHandler, func(f frame) frame { return f.raw(make([]byte, 16)).u32(4).u32(1 << 30) })
	wantError(t, err, "stderr: abort: Allocation too large")
}

func BenchmarkMeteringSDK(b *testing.B) {
	for _, e := range sdkExamples {
		b.Run(e.language, e.benchmarkMetering)
	}
}
