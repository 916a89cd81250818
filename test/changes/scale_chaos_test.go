//go:build chaos

package changes

const batches, kills = 100_000, 10
