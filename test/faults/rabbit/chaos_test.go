//go:build chaos

package rabbit

import "time"

// outage is how long a fault lasts once the router has noticed it, and backlog how many messages meet it.
const (
	outage  = 20 * time.Second
	backlog = 10000
)
