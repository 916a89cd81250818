package rig

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"strings"

	"github.com/creack/pty"
)

// OnTerminal runs a command on a terminal at which a person types. All that it shows is in Stdout.
func (r *Rig) OnTerminal(typed string, args ...string) Result {
	r.tb.Helper()
	binary := r.binary()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	cmd := r.prepare(exec.CommandContext(ctx, binary, args...))
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 120})
	r.check(err)
	defer terminal.Close()
	_, err = io.WriteString(terminal, typed)
	r.check(err)
	var shown strings.Builder
	_, _ = io.Copy(&shown, terminal) // Linux reports the command's end as an error
	if err := cmd.Wait(); err != nil {
		if _, ran := errors.AsType[*exec.ExitError](err); !ran {
			r.check(err)
		}
	}
	return Result{Stdout: shown.String(), Status: cmd.ProcessState.ExitCode()}
}
