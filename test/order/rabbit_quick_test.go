//go:build !chaos

package order

const rabbitRounds = 2

var rabbitSetups = []rabbitSetup{rabbitQuorumToQueue, rabbitClassicToStream}
