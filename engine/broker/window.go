package broker

import "wasmrouter/engine/config"

// WindowBytes bounds the bytes of one route's unsettled messages, unless its window has grown. A single
// message may be larger, and is then the only one in flight.
const WindowBytes = 16 << 20

// LargestWindow is as far as a window grows when its brokers are far away.
var LargestWindow = Window{Messages: config.MaxGrownInFlight, Bytes: 3 * WindowBytes}

// Window is an amount of unsettled messages.
type Window struct{ Messages, Bytes int }

// Plus returns the sum of two windows.
func (w Window) Plus(other Window) Window {
	return Window{w.Messages + other.Messages, w.Bytes + other.Bytes}
}

// Minus returns w without other.
func (w Window) Minus(other Window) Window {
	return Window{w.Messages - other.Messages, w.Bytes - other.Bytes}
}

// Times returns a multiple or a fraction of w, with room for one message at least.
func (w Window) Times(factor float64) Window {
	return Window{max(1, int(float64(w.Messages)*factor)), max(1, int(float64(w.Bytes)*factor))}
}

// FractionOf returns how full w makes another window, by number or by bytes.
func (w Window) FractionOf(whole Window) float64 {
	return max(float64(w.Messages)/float64(whole.Messages), float64(w.Bytes)/float64(whole.Bytes))
}
