package engine

import "time"

// Rules are one route as the routes file declares it, less its brokers.
type Rules struct {
	// Deployment is the store's name. It keeps deployments' duplicate keys apart.
	Deployment string
	Name       string
	// Outputs are in the order of the file.
	Outputs       []OutputRule
	DropUnmatched bool
	IgnoreFrom    []string

	// Attempts includes the first. The last of Delays repeats.
	Attempts int
	Delays   []time.Duration

	// InFlight is 1 on an ordered route.
	InFlight     int
	Ordered      bool
	DrainTimeout time.Duration
	// NativeDeadLetter rejects to the source queue's dead-letter exchange in place of parking.
	NativeDeadLetter bool
}

// OutputRule says which messages an output gets, and at what address.
type OutputRule struct {
	Name string
	// When is nil for an output that takes everything.
	When      *Condition
	Otherwise bool
	// Address is the subject, the routing key or the queue.
	Address Template
}
