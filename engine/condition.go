package engine

// Condition is a compiled `when`.
type Condition struct{}
