//go:build !chaos

package rabbit

import "time"

// outage is how long a fault lasts once the router has noticed it, and backlog how many messages meet it.
const (
	outage  = 2 * time.Second
	backlog = 1000
)
