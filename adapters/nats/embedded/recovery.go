package embedded

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"wasmrouter/internal/wait"
)

const (
	// diskCheckInterval is how often the embedded server is checked.
	diskCheckInterval = time.Second
	// restartPause is the least time between two restarts.
	restartPause = 5 * time.Second
	// restartSpace is how much free space a restart must gain. The server also writes its state as it stops.
	restartSpace = 2 << 20
)

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

// recoverFromFullDisk restarts the server when that would let it store messages
// again, until ctx ends. A stream that has failed one write refuses all others
// until it is loaded again, and the server sets its storage limit only at start.
// Until there is space the server is left running, because it can still be read.
func (e *runner) recoverFromFullDisk(ctx context.Context) {
	var unhealthy []server.HealthzError
	var reported string
	reportOnce := func(message string, args ...any) {
		if reported != message {
			e.log.Error(message, args...)
		}
		reported = message
	}
	for wait.Sleep(ctx, diskCheckInterval) {
		// A stream that is just being created or deleted is unhealthy for one check.
		before := unhealthy
		unhealthy = e.healthErrors()
		failed := e.server == nil || e.writeFailed.Load() || slices.ContainsFunc(unhealthy, func(h server.HealthzError) bool {
			return slices.Contains(before, h) && !slices.Contains(e.unhealthyAtStart, h)
		})
		if !failed && !e.limitIsOutdated() {
			continue
		}
		if err := e.checkDisk(); err != nil {
			reportOnce("embedded NATS cannot write to its disk, and restarts once it can", "dir", e.options.StoreDir, "detail", err.Error())
			continue
		}
		if e.hasMessagesInMemory() {
			reportOnce("embedded NATS must restart to use its disk again, and waits because that would empty a memory stream",
				"fix", "consume or purge the messages of the memory streams, or restart the router and lose them")
			continue
		}
		e.shutDown()
		if err := e.start(); err != nil {
			e.log.Error("embedded NATS failed to restart, and is tried again", "detail", err.Error())
		} else {
			e.log.Warn("embedded NATS restarted", "detail", "it could not store messages, and its disk now has space")
		}
		reported, unhealthy = "", nil
		wait.Sleep(ctx, restartPause)
	}
}

func (e *runner) healthErrors() []server.HealthzError {
	if e.server == nil {
		return nil
	}
	return e.server.Healthz(&server.HealthzOptions{Details: true}).Errors
}

func (e *runner) hasMessagesInMemory() bool {
	if e.server == nil {
		return false
	}
	info, err := e.server.Jsz(nil)
	return err == nil && info.Memory > 0
}

// limitIsOutdated reports whether the server has reached its storage limit, and would have room under
// the limit of a new start. That is three quarters of the free space and of what the server stores.
func (e *runner) limitIsOutdated() bool {
	info, err := e.server.Jsz(nil)
	if err != nil || info.Disabled {
		return false
	}
	// The server refuses a message that would pass the limit, so it can be full just below it.
	used := int64(info.Store)
	if used+server.MAX_PAYLOAD_SIZE < info.Config.MaxStore {
		return false
	}
	return (freeDiskSpace(e.options.StoreDir)+used)/4*3 >= max(used, info.Config.MaxStore)+restartSpace
}

// checkDisk writes a file, because the free space says nothing of quotas and other limits.
func (e *runner) checkDisk() error {
	data := make([]byte, restartSpace)
	_, _ = rand.Read(data) // it never fails; a file system may compress zeros
	path := filepath.Join(e.options.StoreDir, "router.space")
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close(), os.Remove(path))
}
