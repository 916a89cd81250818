package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

const raceReport = "WARNING: DATA RACE"

// Result is what a finished command left.
type Result struct {
	Stdout, Stderr string
	Status         int
}

func (r Result) String() string {
	return fmt.Sprintf("exit status %d\nstdout:\n%s\nstderr:\n%s", r.Status, r.Stdout, r.Stderr)
}

func (r *Rig) binary() string {
	r.tb.Helper()
	build := plainRouter
	if testsDetectRaces() && !r.NoRace {
		build = raceRouter
	}
	path, err := build()
	r.check(err)
	return path
}

func (r *Rig) prepare(cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir = r.Dir
	// By default the race detector lingers for a second at every exit.
	cmd.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), r.Env...)
	return cmd
}

// Command runs the router in Dir to its end, whatever its exit status.
func (r *Rig) Command(args ...string) Result {
	r.tb.Helper()
	binary := r.binary()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := r.prepare(exec.CommandContext(ctx, binary, args...))
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, ran := errors.AsType[*exec.ExitError](err); !ran {
		r.check(err)
	}
	result := Result{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
	if ctx.Err() != nil {
		r.tb.Fatalf("router %q did not end within %s: %s", args, Patience, result)
	}
	if strings.Contains(result.Stderr, raceReport) {
		r.tb.Errorf("router %q has a data race: %s", args, result)
	}
	return result
}

// Output runs a command that must succeed, and returns its standard output.
func (r *Rig) Output(args ...string) string {
	r.tb.Helper()
	result := r.Command(args...)
	if result.Status != 0 {
		r.tb.Fatalf("router %q: %s", args, result)
	}
	return result.Stdout
}

// Parked is one line of `router parked list --json`.
type Parked struct {
	ID        uint64    `json:"id"`
	Route     string    `json:"route"`
	Reason    string    `json:"reason"`
	Subject   string    `json:"subject"`
	Attempts  int       `json:"attempts"`
	ParkedAt  time.Time `json:"parked_at"`
	MessageID string    `json:"message_id"`
	Detail    string    `json:"detail"`
}

// ParseParked reads a listing, in which every line must be one object.
func ParseParked(listing string) ([]Parked, error) {
	var all []Parked
	for line := range strings.Lines(listing) {
		var p Parked
		if err := json.Unmarshal([]byte(line), &p); err != nil {
			return nil, fmt.Errorf("parked list printed %q: %w", line, err)
		}
		all = append(all, p)
	}
	return all, nil
}

// Parked lists the parked messages.
func (r *Rig) Parked() []Parked {
	r.tb.Helper()
	all, err := ParseParked(r.Output("parked", "list", "--json"))
	r.check(err)
	return all
}

// WaitForParked waits until at least n messages are parked, and lists them.
func (r *Rig) WaitForParked(n int) (all []Parked) {
	r.tb.Helper()
	Eventually(r.tb, func() error {
		all = r.Parked()
		return atLeast("the parked store", len(all), n)
	})
	return all
}

// Show returns what `router parked show` prints for p.
func (r *Rig) Show(p Parked, flags ...string) string {
	r.tb.Helper()
	return r.Output(append([]string{"parked", "show", strconv.FormatUint(p.ID, 10)}, flags...)...)
}
