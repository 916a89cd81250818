// Package inspect tests how an operator gets at the content of messages: tail, and export with import.
package inspect

import (
	"os"
	"testing"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }
