package sandbox

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tetratelabs/wazero/sys"
)

// Both quotations together fit in a failure's detail.
const (
	maxQuotedStderr = 1024
	maxQuotedStack  = 512
)

// trapError says that a guest trapped or exited.
type trapError struct {
	// cause is the host's own text. quoted is the guest's, and may quote the message.
	cause, quoted string
}

func (e *trapError) Error() string { return strings.ToValidUTF8(e.cause+e.quoted, "?") }

// describe turns an error from running guest code into one for an operator.
func (in *instance) describe(err error) error {
	if s, ok := errors.AsType[stopError](err); ok {
		return s
	}
	cause, stack, _ := strings.Cut(err.Error(), "\n")
	text := fmt.Sprintf("trapped (%s)", cause)
	if exit, ok := errors.AsType[*sys.ExitError](err); ok {
		text = fmt.Sprintf("exited with status %d", exit.ExitCode())
	}
	if in.reserved.exhausted {
		text += fmt.Sprintf(" after running out of its %d KiB: raise `memory`", len(in.reserved.bytes)>>10)
	}
	trap := &trapError{cause: text}
	if tail := in.stderr.tail.quote(); tail != "" {
		trap.quoted = "; stderr: " + tail
	}
	if stack != "" {
		trap.quoted += "\n" + stack[:min(len(stack), maxQuotedStack)]
	}
	return trap
}
