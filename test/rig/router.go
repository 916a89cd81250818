package rig

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"wasmrouter/test/brokers"
)

// Router is one `router run`, or another command in the background.
type Router struct {
	rig     *Rig
	process *brokers.Process
}

// Start starts `router run`, and waits until each named route flows. When the
// test ends, the router is killed, a race report fails the test, and a failed
// test shows the log.
func (r *Rig) Start(routes ...string) *Router {
	r.tb.Helper()
	router := r.Background("run", "-c", "routes.toml", "--log-format", r.LogFormat)
	for _, route := range routes {
		router.WaitForLog("route flowing", "route="+route)
	}
	return router
}

// Background starts any command and does not wait. It is cleaned up as with Start.
func (r *Rig) Background(args ...string) *Router {
	r.tb.Helper()
	cmd := r.prepare(exec.Command(r.binary(), args...))
	process, err := brokers.Spawn(cmd, filepath.Join(r.tb.TempDir(), "log"))
	r.check(err)
	r.tb.Cleanup(func() {
		if err := process.Kill(); err != nil {
			r.tb.Error(err)
		}
		if _, report, found := strings.Cut(process.Log(), raceReport); found {
			r.tb.Errorf("the router has a data race:%s", report)
		} else if r.tb.Failed() {
			r.tb.Logf("router log:\n%s", process.Tail())
		}
	})
	return &Router{rig: r, process: process}
}

// Log returns all that the router has printed.
func (r *Router) Log() string { return r.process.Log() }

// CountLog counts the JSON lines in log that have the message msg and every
// attribute, each given as name=value.
func CountLog(log, msg string, attributes ...string) (count int) {
	for line := range strings.Lines(log) {
		var record map[string]any
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.UseNumber()
		matches := decoder.Decode(&record) == nil && record["msg"] == msg
		for _, attribute := range attributes {
			name, value, _ := strings.Cut(attribute, "=")
			matches = matches && fmt.Sprint(record[name]) == value
		}
		if matches {
			count++
		}
	}
	return count
}

// WaitForLog waits for a line that CountLog would count. It fails at once if
// the router ends without it.
func (r *Router) WaitForLog(msg string, attributes ...string) {
	r.rig.tb.Helper()
	r.rig.check(r.process.Await(Patience, func() error {
		if CountLog(r.Log(), msg, attributes...) == 0 {
			return fmt.Errorf("no log line %q %v", msg, attributes)
		}
		return nil
	}))
}

// WaitForLogCount waits until CountLog counts at least n lines.
func (r *Router) WaitForLogCount(n int, msg string, attributes ...string) {
	r.rig.tb.Helper()
	Eventually(r.rig.tb, func() error {
		if have := CountLog(r.Log(), msg, attributes...); have < n {
			return fmt.Errorf("%d lines %q %v, want %d", have, msg, attributes, n)
		}
		return nil
	})
}

// CheckLogLength requires that the log has at most so many lines.
func (r *Router) CheckLogLength(most int) {
	r.rig.tb.Helper()
	if lines := strings.Count(r.Log(), "\n"); lines > most {
		r.rig.tb.Errorf("the log has %d lines, want at most %d", lines, most)
	}
}

// Reload sends SIGHUP, and waits until the router has loaded its routes file again.
func (r *Router) Reload() {
	r.rig.tb.Helper()
	before := CountLog(r.Log(), "reloaded")
	r.Signal(syscall.SIGHUP)
	r.WaitForLogCount(before+1, "reloaded")
}

// Signal sends sig without waiting for its effect.
func (r *Router) Signal(sig os.Signal) {
	r.rig.tb.Helper()
	r.rig.check(r.process.Signal(sig))
}

// Wait waits for the router to end. It returns the exit status, -1 after a fatal signal.
func (r *Router) Wait() int {
	r.rig.tb.Helper()
	select {
	case <-r.process.Done():
	case <-time.After(Patience):
		r.rig.tb.Fatalf("the router still runs after %s", Patience)
	}
	return r.process.State().ExitCode()
}

// Stop sends SIGTERM and requires a clean end.
func (r *Router) Stop() {
	r.rig.tb.Helper()
	r.Signal(syscall.SIGTERM)
	if status := r.Wait(); status != 0 {
		r.rig.tb.Fatalf("the router ended with status %d after SIGTERM", status)
	}
	if !strings.Contains(r.Log(), "router stopped") {
		r.rig.tb.Fatal("the router ended without saying that it had stopped")
	}
}

// PID returns the process id.
func (r *Router) PID() int { return r.process.PID() }

// Kill ends the router with SIGKILL.
func (r *Router) Kill() {
	r.rig.tb.Helper()
	r.Signal(syscall.SIGKILL)
	r.Wait()
}

// PeakRSS returns the most bytes that the running router has had resident. It
// needs Linux. The figure that wait(2) gives would include the test's own memory.
func (r *Router) PeakRSS() int64 {
	r.rig.tb.Helper()
	peak, err := r.peakRSS()
	r.rig.check(err)
	return peak
}

// WatchRSS waits for the command to end, however long it takes, and returns its last PeakRSS.
func (r *Router) WatchRSS() (peak int64) {
	for {
		if now, err := r.peakRSS(); err == nil {
			peak = now
		}
		select {
		case <-r.process.Done():
			return peak
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (r *Router) peakRSS() (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.process.PID()))
	if err != nil {
		return 0, err
	}
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	_, err = fmt.Sscan(figure, &kib)
	return kib << 10, err
}
