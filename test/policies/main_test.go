// Package policies tests the router on brokers that have policies and limits,
// mostly with no management_url, as people really run them.
package policies

import (
	"os"
	"testing"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }
