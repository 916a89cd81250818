package journal

import (
	"testing"

	"wasmrouter/engine/store"
	"wasmrouter/test/contract"
)

func TestStoreContract(t *testing.T) {
	contract.RunStore(t, func(t *testing.T) store.Store { return startServer(t).store() })
}
