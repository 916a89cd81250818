//go:build !chaos

package changes

const batches, kills = 2000, 3
