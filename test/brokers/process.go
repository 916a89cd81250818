package brokers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	bootTimeout = 3 * time.Minute
	stopTimeout = time.Minute
)

// Process is a child that cannot outlive this process, however this one ends.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
}

// Spawn starts cmd in a process group of its own, and appends its output to the
// file at logPath.
func Spawn(cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	// Its own group also keeps Ctrl-C from it, so the owner picks the order of stopping.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	dismiss, err := guard(cmd.Process.Pid)
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	p := &Process{cmd: cmd, logPath: logPath, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // The outcome is kept in cmd.ProcessState.
		dismiss()
	}()
	return p, nil
}

// guard starts a shell that kills a process group when its input closes. That
// happens when dismiss is called, and when this process dies, even by SIGKILL. The shell
// is a member of the group, so the group's id cannot have been reused.
func guard(group int) (dismiss func(), err error) {
	shell := exec.Command("sh", "-c", `trap '' HUP INT TERM; read -r _; kill -s KILL -- "-$0"`, strconv.Itoa(group))
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	input, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := shell.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = input.Close()
		_ = shell.Wait() // It always ends by its own signal.
	}, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends sig without waiting for its effect.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// State returns how the process ended, or nil while it runs.
func (p *Process) State() *os.ProcessState {
	select {
	case <-p.done:
		return p.cmd.ProcessState
	default:
		return nil
	}
}

// Stop sends SIGTERM and waits. A process that ignores it is killed, and that is an error.
func (p *Process) Stop() error {
	err := p.end(syscall.SIGTERM)
	if err != nil {
		return errors.Join(err, p.Kill())
	}
	return nil
}

// Kill sends SIGKILL and waits. It does nothing to a process that has ended.
func (p *Process) Kill() error { return p.end(syscall.SIGKILL) }

func (p *Process) end(sig os.Signal) error {
	if p == nil {
		return nil
	}
	if err := p.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	select {
	case <-p.done:
		return nil
	case <-time.After(stopTimeout):
		return fmt.Errorf("%s still runs %s after signal %q", p.cmd.Path, stopTimeout, sig)
	}
}

// Log returns everything in the process's log file.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Tail returns the end of the log, for a failure report.
func (p *Process) Tail() string {
	lines := strings.SplitAfter(p.Log(), "\n")
	return strings.Join(lines[max(0, len(lines)-80):], "")
}

// Await polls ready until it returns nil. It gives up when the process ends or
// the timeout passes, and the error then carries the end of the log.
func (p *Process) Await(timeout time.Duration, ready func() error) error {
	deadline := time.After(timeout)
	for {
		// Read first, so that ready sees the last output of a process that ended.
		state := p.State()
		err := ready()
		if err == nil {
			return nil
		}
		if state != nil {
			return fmt.Errorf("%s ended (%s): %w\n%s", p.cmd.Path, state, err, p.Tail())
		}
		select {
		case <-deadline:
			return fmt.Errorf("%s after %s: %w\n%s", p.cmd.Path, timeout, err, p.Tail())
		case <-time.After(25 * time.Millisecond):
		}
	}
}
