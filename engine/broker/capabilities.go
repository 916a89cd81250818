package broker

import (
	"al.essio.dev/pkg/shellescape"

	"wasmrouter/engine/config"
)

// Capabilities is what a broker shows about one source or output.
type Capabilities struct {
	// Summary names the thing as it was seen.
	Summary string `json:"summary"`
	// Level is empty for a source.
	Level config.Level `json:"level,omitempty"`
	// Unverified means that the destination could not be inspected.
	Unverified bool `json:"unverified,omitempty"`
	// Facts are further parts of the guarantee, such as a duplicate window.
	Facts []string `json:"facts,omitempty"`
	// ToCreate names what Prepare would create, such as `queue "orders"`.
	ToCreate []string `json:"to_create,omitempty"`
	Risks    []Risk   `json:"risks,omitempty"`
}

// Risk is a broker setting that can discard or stall messages.
type Risk struct {
	What string `json:"what"`
	// Fix is the command, or the change to the routes file, that removes it.
	Fix string `json:"mend"`
}

// ShellWord quotes a name for the command in a Risk, where it needs quoting.
func ShellWord(s string) string { return shellescape.Quote(s) }
