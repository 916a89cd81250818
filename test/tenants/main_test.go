// Package tenants tests the hold for each templated address on real brokers, mostly with no management_url.
package tenants

import (
	"os"
	"testing"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }
