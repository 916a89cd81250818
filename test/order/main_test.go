// Package order tests that ordered routes keep their order on real brokers, through crashes, retries and changes of replica.
package order

import (
	"os"
	"testing"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }
