package embedded

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/contract"
)

// logLines passes on each line of a log, and drops those that there is no room for.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

// next returns the next line that has the word.
func (l logLines) next(t *testing.T, word string) string {
	t.Helper()
	for deadline := time.After(time.Minute); ; {
		select {
		case line := <-l:
			if strings.Contains(line, word) {
				return line
			}
		case <-deadline:
			t.Fatalf("no line of the log has %q", word)
		}
	}
}

func TestTheEmbeddedServerIsNotRestartedWhileAMemoryStreamHasMessages(t *testing.T) {
	t.Parallel()
	lines := make(logLines, 64)
	e := &runner{
		log:     slog.New(slog.NewTextHandler(lines, nil)),
		options: server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true},
	}
	contract.Must(t, e.start())
	defer e.shutDown()
	conn, err := natsgo.Connect(e.server.ClientURL(), natsgo.NoReconnect())
	contract.Must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	contract.Must(t, err)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "work", Storage: jetstream.MemoryStorage})
	contract.Must(t, err)
	_, err = js.Publish(t.Context(), "work", nil)
	contract.Must(t, err)

	e.writeFailed.Store(true)
	ctx, stop := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	watcher.Go(func() { e.recoverFromFullDisk(ctx) })
	defer watcher.Wait()
	defer stop()
	if line := lines.next(t, "restart"); !strings.Contains(line, "memory stream") {
		t.Fatalf("the log says: %s", line)
	}
	contract.Must(t, stream.Purge(t.Context()))
	lines.next(t, "embedded NATS restarted")
}
