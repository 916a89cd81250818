package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"wasmrouter/engine/config"
	"wasmrouter/internal/wait"
)

// Use says what a command does with an embedded broker.
type Use int

// The uses of an embedded broker.
const (
	// UseData reads or changes what the broker stores.
	UseData Use = iota
	// UseForCheck only looks, so an empty server elsewhere can stand in for one that has never been started.
	UseForCheck
)

const (
	// shortCommand is how long a command has to finish before the server that it uses is stopped.
	// A change of server breaks the requests that are under way, and most commands are over by then.
	shortCommand = 3 * time.Second
	// turnTime is how long a command waits for the server to become free, before it uses another command's.
	turnTime = time.Second
	// otherServerTimeout bounds the wait for another process to open the port. The command's own dial then reports the failure.
	otherServerTimeout = 30 * time.Second
	// takeoverPause is the time between two tries of a command whose server failed to start.
	takeoverPause = 5 * time.Second
)

// Open makes the broker reachable for a command until stop is called. The
// command serves it whenever no other process does and no router wants to.
func Open(ctx context.Context, conf *config.Broker, use Use, log *slog.Logger) (stop func(), err error) {
	dir := conf.Embedded.Dir
	lockFile, err := os.Stat(filepath.Join(dir, serverLock))
	unused := errors.Is(err, fs.ErrNotExist)
	foreign := !unused && (err != nil || !ownedByThisUser(lockFile))
	switch {
	case (unused || foreign) && isListening(ctx, conf):
		return func() {}, nil // the router runs as another user, or in a container
	case foreign:
		// Files that this user made could keep the router from starting.
		return nil, fmt.Errorf("no router is running, and %s belongs to another user: run this command as the router's user, such as with sudo -u router", dir)
	case unused && use == UseForCheck && isEmpty(dir):
		return serveTemporary(conf, log)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	h := &commandHost{conf: conf, log: log, lock: newLock(dir, serverLock), clients: newLock(dir, clientsLock)}
	if err := h.awaitServer(ctx); err != nil {
		return nil, errors.Join(err, h.clients.Unlock())
	}
	// The server outlasts an interrupt, after which the command still writes its journal.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var watcher sync.WaitGroup
	watcher.Go(func() { h.watch(ctx) })
	return func() {
		cancel()
		watcher.Wait()
		h.close()
	}, nil
}

// commandHost runs the server in a command's process.
type commandHost struct {
	conf *config.Broker
	log  *slog.Logger
	// lock is serverLock, and clients is clientsLock.
	lock, clients *flock.Flock
	// stopServer is nil while this process does not serve. servingSince is when it began to.
	stopServer   func()
	servingSince time.Time
}

// awaitServer returns once this process or another serves the broker.
func (h *commandHost) awaitServer(ctx context.Context) error {
	for began := time.Now(); time.Since(began) < otherServerTimeout; {
		router, err := routerIsRunning(h.conf.Embedded.Dir)
		if err == nil && !router {
			err = h.tryToServe()
		}
		if err != nil || h.stopServer != nil {
			return err
		}
		if router || time.Since(began) > turnTime {
			// The lock is refused while a command is stopping its server.
			joined, err := h.clients.TryRLock()
			if err != nil || joined && isListening(ctx, h.conf) {
				return err
			}
		}
		if !wait.Sleep(ctx, lockInterval) {
			return ctx.Err()
		}
	}
	return nil
}

// watch hands the server over to a router that starts, and takes it over from a process that ends.
func (h *commandHost) watch(ctx context.Context) {
	for wait.Sleep(ctx, lockInterval) {
		router, err := routerIsRunning(h.conf.Embedded.Dir)
		switch {
		case err != nil:
		case router && time.Since(h.servingSince) > shortCommand:
			h.release()
		case !router && h.stopServer == nil:
			err = h.tryToServe()
		}
		if err != nil {
			h.log.Warn("this command cannot serve embedded NATS, and tries again", "broker", h.conf.Name, "detail", err.Error())
			wait.Sleep(ctx, takeoverPause)
		}
	}
}

// tryToServe starts the server, unless another process has it.
func (h *commandHost) tryToServe() error {
	locked, err := h.lock.TryLock()
	if err != nil || !locked {
		return err
	}
	h.stopServer, err = serve(h.conf, h.log)
	if err != nil {
		return errors.Join(err, h.lock.Unlock())
	}
	h.servingSince = time.Now()
	return nil
}

// close gives the other commands that use this process's server a short time to finish, and then stops it.
func (h *commandHost) close() {
	_ = h.clients.Unlock() // the lock also ends with the process
	if h.stopServer == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), shortCommand)
	defer cancel()
	_, _ = h.clients.TryLockContext(ctx, lockInterval) // a command that is still running takes the server over
	h.release()
	_ = h.clients.Unlock()
}

// release stops the server, if this process runs it.
func (h *commandHost) release() {
	if h.stopServer != nil {
		h.stopServer()
		h.stopServer = nil
		_ = h.lock.Unlock() // the lock also ends with the process
	}
}

// serveTemporary points conf at an empty server, on a port and in a directory that no router wants.
func serveTemporary(conf *config.Broker, log *slog.Logger) (stop func(), err error) {
	dir, err := os.MkdirTemp("", "router-check-")
	if err != nil {
		return nil, err
	}
	temporary := *conf
	temporary.Embedded = &config.Embedded{Dir: dir, Host: "127.0.0.1", Port: anyPort}
	if conf.TokenFile != "" {
		temporary.TokenFile = filepath.Join(dir, filepath.Base(conf.TokenFile))
	}
	e, err := newRunner(&temporary, log)
	if err == nil {
		err = e.start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	conf.URLs, conf.TokenFile = []string{e.server.ClientURL()}, temporary.TokenFile
	return func() {
		e.shutDown()
		_ = os.RemoveAll(dir) // the system cleans up its temporary files too
	}, nil
}

// anyPort has the server choose a free port.
const anyPort = -1

func isEmpty(dir string) bool {
	entries, _ := os.ReadDir(dir) // most often it is missing
	return len(entries) == 0
}

// isListening reports whether something takes connections at the broker's address.
func isListening(ctx context.Context, conf *config.Broker) bool {
	address, err := url.Parse(conf.URLs[0])
	if err != nil {
		return false
	}
	socket, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", address.Host)
	if err == nil {
		_ = socket.Close() // nothing was written
	}
	return err == nil
}
