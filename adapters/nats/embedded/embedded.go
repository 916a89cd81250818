// Package embedded runs a NATS server inside the router, or inside a command while no
// router runs, and restarts it once a full disk has space again.
//
// Of engine/ it may import config.
package embedded

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/config"
)

// embeddedStartTimeout allows for recovering large streams after a crash.
const embeddedStartTimeout = 5 * time.Minute

// Start starts the server that conf declares for `router run`, and waits until it takes clients.
// If a command is serving it, Start takes it over.
func Start(conf *config.Broker, log *slog.Logger) (stop func(), err error) {
	unlock, err := lockForRouter(conf.Embedded.Dir, log.With("broker", conf.Name))
	if err != nil {
		return nil, err
	}
	stopServer, err := serve(conf, log)
	if err != nil {
		unlock()
		return nil, err
	}
	return func() {
		stopServer()
		unlock()
	}, nil
}

// serve starts the server, whose serverLock the caller holds. The server is
// restarted whenever it has run out of disk space and there is space again.
func serve(conf *config.Broker, log *slog.Logger) (stop func(), err error) {
	e, err := newRunner(conf, log)
	if err != nil {
		return nil, err
	}
	if err := e.start(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() { e.recoverFromFullDisk(ctx) })
	return func() {
		cancel()
		watcher.Wait()
		e.shutDown()
	}, nil
}

// runner is the server in this process, through its restarts.
type runner struct {
	options server.Options
	log     *slog.Logger
	// server is nil after a start that failed.
	server *server.Server
	// writeFailed is set once this run of the server has lacked disk space.
	writeFailed atomic.Bool
	// unhealthyAtStart has what the server's health check reported just after the start.
	unhealthyAtStart []server.HealthzError
}

func newRunner(conf *config.Broker, log *slog.Logger) (*runner, error) {
	password, err := redial.Secret(conf.Password, conf.PasswordFile)
	if err != nil {
		return nil, err
	}
	token, err := loadOrCreateToken(conf.TokenFile)
	if err != nil {
		return nil, err
	}
	return &runner{
		log: log.With("broker", conf.Name),
		options: server.Options{
			Host: conf.Embedded.Host, Port: conf.Embedded.Port,
			JetStream: true, StoreDir: conf.Embedded.Dir,
			Username: conf.User, Password: password, Authorization: token,
			NoSigs: true,
		},
	}, nil
}

func (e *runner) start() error {
	srv, err := server.NewServer(e.options.Clone())
	if err != nil {
		return err
	}
	e.server = srv
	e.writeFailed.Store(false)
	logger := serverLog{log: e.log, fatal: make(chan error, 1), writeFailed: &e.writeFailed}
	srv.SetLogger(logger, false, false)
	srv.Start()
	select {
	case err = <-logger.fatal:
	default:
		if !srv.ReadyForConnections(embeddedStartTimeout) {
			err = errors.New("the server did not become ready")
		}
	}
	if err != nil {
		e.shutDown()
		return err
	}
	e.unhealthyAtStart = e.healthErrors()
	if len(e.unhealthyAtStart) > 0 && e.checkDisk() != nil {
		e.writeFailed.Store(true) // a stream may have failed to load for lack of space
	}
	return nil
}

func (e *runner) shutDown() {
	if e.server != nil {
		e.server.Shutdown()
		e.server.WaitForShutdown()
		e.server = nil
	}
}

// loadOrCreateToken returns the token in file, if one is named, and creates it if there is
// none yet. The caller holds the directory's lock.
func loadOrCreateToken(file string) (string, error) {
	token, err := redial.Secret(config.Secret{}, file)
	if !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	// The file is renamed last, so that neither a command nor a crash finds half a token.
	temp, err := os.CreateTemp(filepath.Dir(file), ".token-") // with mode 0600
	if err != nil {
		return "", err
	}
	token = rand.Text()
	_, err = temp.WriteString(token + "\n")
	err = errors.Join(err, temp.Sync(), temp.Close())
	if err != nil {
		return "", errors.Join(err, os.Remove(temp.Name()))
	}
	return token, os.Rename(temp.Name(), file)
}

// serverLog is the embedded server's logger. The server reports a failure to start only through it.
type serverLog struct {
	log         *slog.Logger
	fatal       chan error
	writeFailed *atomic.Bool
}

// noteFullDisk looks at the errors among a log line's arguments. The server's health
// check leaves out some failed writes, such as that of a deletion.
func (l serverLog) noteFullDisk(arguments []any) {
	for _, argument := range arguments {
		if err, ok := argument.(error); ok && isDiskFull(err) {
			l.writeFailed.Store(true)
		}
	}
}

func (l serverLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
		l.Errorf(format, v...)
	}
}

func (l serverLog) Errorf(format string, v ...any) {
	l.noteFullDisk(v)
	l.log.Error("embedded NATS", "says", fmt.Sprintf(format, v...))
}

func (l serverLog) Warnf(format string, v ...any) {
	l.noteFullDisk(v)
	l.log.Warn("embedded NATS", "says", fmt.Sprintf(format, v...))
}

func (l serverLog) Noticef(format string, v ...any) {
	l.log.Debug("embedded NATS", "says", fmt.Sprintf(format, v...))
}

func (serverLog) Debugf(string, ...any) {}
func (serverLog) Tracef(string, ...any) {}
