// Package requests tests request/reply through the built router, with real callers and servers on real brokers.
package requests

import (
	"os"
	"testing"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }
