package admin

import (
	"fmt"
	"strings"
)

// UsageError is a mistake in what the operator asked for.
type UsageError struct{ error }

func (e UsageError) Unwrap() error { return e.error }

// Usagef returns a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// InputError is a mistake in one value, so that a form can show it beside its field. It comes inside a UsageError.
type InputError struct {
	// Name is the flag's, without its dashes.
	Name string
	// rest follows the flag in a sentence.
	rest error
}

func (e *InputError) Error() string { return "--" + e.Name + e.rest.Error() }

// Problem is the error without the flag.
func (e *InputError) Problem() string { return strings.TrimLeft(e.rest.Error(), ": ") }

// InvalidInput returns an InputError in a UsageError. format continues the flag, so it begins with a space or a colon.
func InvalidInput(name, format string, args ...any) error {
	return UsageError{&InputError{name, fmt.Errorf(format, args...)}}
}

// NotFoundError says that there is no such route, record or operation.
type NotFoundError struct{ error }
