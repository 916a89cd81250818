//go:build chaos

package nats

import "time"

const (
	// longOutage outlasts the two minutes for which the client's own reconnection tries.
	longOutage = 150 * time.Second
	fullOutage = 20 * time.Second
	restarts   = 5
	backlog    = 5000
)
