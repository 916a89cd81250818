package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// The lock files in the server's directory. Each lock also ends with its process.
const (
	// serverLock is held by whichever process runs the server. Two servers on the same files would corrupt them.
	serverLock = "router.lock"
	// runLock is held by `router run` for its whole life. Nothing else touches it, so a second router is refused at once.
	runLock = "router.run.lock"
	// handoverLock is also held by `router run` for its whole life. Commands test it to learn that they must give up serverLock.
	handoverLock = "router.handover.lock"
	// clientsLock is shared by the commands that use another process's server. A command that serves waits for it before it stops.
	clientsLock = "router.clients.lock"
)

const (
	// lockInterval is how often a lock that another process holds is tried.
	lockInterval = 50 * time.Millisecond
	// handoverTimeout bounds a router's wait for a command, which may be suspended.
	handoverTimeout = time.Minute
)

func newLock(dir, name string) *flock.Flock { return flock.New(filepath.Join(dir, name)) }

// lockForRouter takes runLock, handoverLock and serverLock, and waits for a command that is serving the directory.
func lockForRouter(dir string, log *slog.Logger) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	run, handover, server := newLock(dir, runLock), newLock(dir, handoverLock), newLock(dir, serverLock)
	unlock = func() { _ = errors.Join(server.Unlock(), handover.Unlock(), run.Unlock()) } // the locks also end with the process
	locked, err := run.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, fmt.Errorf("another router is using %s: stop it, or give this one its own dir", dir)
	}
	ctx, cancel := context.WithTimeout(context.Background(), handoverTimeout)
	defer cancel()
	_, err = handover.TryLockContext(ctx, lockInterval)
	if err == nil {
		locked, err = server.TryLock()
	}
	if err == nil && !locked {
		log.Info("waiting for a command to hand over embedded NATS", "dir", dir)
		_, err = server.TryLockContext(ctx, lockInterval)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("another router is using %s, or a command that is suspended: stop it, or give this one its own dir", dir)
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// routerIsRunning reports whether a router serves the directory, or waits to.
func routerIsRunning(dir string) (bool, error) {
	handover := newLock(dir, handoverLock)
	free, err := handover.TryRLock()
	return !free, errors.Join(err, handover.Unlock())
}
