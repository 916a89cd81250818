package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tetratelabs/wazero/sys"
)

const (
	// keptWords has room for the longest stack that Go prints after its message.
	keptWords = 32 << 10
	// Both quotations fit in a failure's detail.
	quotedWords = 1024
	quotedStack = 512
)

// lastWords is the end of what a guest wrote to standard error in this call.
type lastWords []byte

func (w *lastWords) add(p []byte) {
	if *w = append(*w, p...); len(*w) > 2*keptWords {
		*w = append((*w)[:0], (*w)[len(*w)-keptWords:]...)
	}
}

// dying matches the start of a panic message of Go, Rust or AssemblyScript.
var dying = regexp.MustCompile(`(?m)panic: |fatal error: |^.*panicked at |abort: `)

// quote returns the start of the panic message, or else the last that was written.
func (w lastWords) quote() string {
	from := max(0, len(w)-quotedWords)
	if at := dying.FindIndex(w); at != nil {
		from = at[0]
	}
	return string(bytes.TrimSpace(w[from:min(len(w), from+quotedWords)]))
}

// trapError says that a guest trapped or exited.
type trapError struct {
	// cause is the host's own text. quoted is the guest's, and may quote the message.
	cause, quoted string
}

func (e *trapError) Error() string { return strings.ToValidUTF8(e.cause+e.quoted, "?") }

// explain turns an error from running guest code into one for an operator.
func (in *instance) explain(err error) error {
	if s, ok := errors.AsType[stop](err); ok {
		return s
	}
	cause, stack, _ := strings.Cut(err.Error(), "\n")
	text := fmt.Sprintf("trapped (%s)", cause)
	if exit, ok := errors.AsType[*sys.ExitError](err); ok {
		text = fmt.Sprintf("exited with status %d", exit.ExitCode())
	}
	if in.arena.exhausted {
		text += fmt.Sprintf(" after running out of its %d KiB: raise `memory`", len(in.arena.bytes)>>10)
	}
	trap := &trapError{cause: text}
	if words := in.stderr.words.quote(); words != "" {
		trap.quoted = "; it said: " + words
	}
	if stack != "" {
		trap.quoted += "\n" + stack[:min(len(stack), quotedStack)]
	}
	return trap
}
