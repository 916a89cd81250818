//go:build !chaos

package nats

import "time"

const (
	longOutage = 4 * time.Second
	fullOutage = 3 * time.Second
	restarts   = 2
	backlog    = 200
)
