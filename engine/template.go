package engine

// Template is an address with placeholders.
type Template struct{}
