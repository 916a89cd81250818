// Package setups tests the router on the many ways in which people set up their
// brokers, and tests that `check --live` and the errors tell the truth about each.
package setups

import (
	"os"
	"testing"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }
