//go:build chaos

package requests

func init() { crowdCalls, crowdPairings = 100_000, allPairings }
