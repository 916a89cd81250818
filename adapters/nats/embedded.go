package nats

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"

	"wasmrouter/adapters/redial"
	"wasmrouter/engine/config"
)

// embeddedStartTimeout allows for recovering large streams after a crash.
const embeddedStartTimeout = 5 * time.Minute

// StartEmbedded starts the server that conf declares and waits until it takes clients.
func StartEmbedded(conf *config.Broker, log *slog.Logger) (stop func(), err error) {
	password, err := redial.Secret(conf.Password, conf.PasswordFile)
	if err != nil {
		return nil, err
	}
	lock, err := lockDir(conf.Embedded.Dir)
	if err != nil {
		return nil, err
	}
	token, err := ownToken(conf.TokenFile)
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	srv, err := server.NewServer(&server.Options{
		Host: conf.Embedded.Host, Port: conf.Embedded.Port,
		JetStream: true, StoreDir: conf.Embedded.Dir,
		Username: conf.User, Password: password, Authorization: token,
		NoSigs: true,
	})
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	stop = func() {
		srv.Shutdown()
		srv.WaitForShutdown()
		_ = lock.Unlock() // the lock also ends with the process
	}
	logger := serverLog{log: log.With("broker", conf.Name), fatal: make(chan error, 1)}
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
		stop()
		return nil, err
	}
	return stop, nil
}

// ownToken returns the token in file, if one is named, and makes it if there is
// none yet. The caller holds the directory's lock.
func ownToken(file string) (string, error) {
	token, err := redial.Secret(config.Secret{}, file)
	if !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	// It gets its name last, so that neither a command nor a crash finds half a token.
	draft, err := os.CreateTemp(filepath.Dir(file), ".token-") // with mode 0600
	if err != nil {
		return "", err
	}
	token = rand.Text()
	_, err = draft.WriteString(token + "\n")
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return "", errors.Join(err, os.Remove(draft.Name()))
	}
	return token, os.Rename(draft.Name(), file)
}

// lockDir keeps a second server from writing the same files, which would corrupt them.
func lockDir(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "router.lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = fmt.Errorf("another router is using %s: stop it, or give this one its own dir", dir)
	}
	return lock, err
}

// serverLog is the embedded server's logger. The server reports a failure to start only through it.
type serverLog struct {
	log   *slog.Logger
	fatal chan error
}

func (l serverLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
		l.Errorf(format, v...)
	}
}

func (l serverLog) Errorf(format string, v ...any) {
	l.log.Error("embedded NATS", "says", fmt.Sprintf(format, v...))
}

func (l serverLog) Warnf(format string, v ...any) {
	l.log.Warn("embedded NATS", "says", fmt.Sprintf(format, v...))
}

func (l serverLog) Noticef(format string, v ...any) {
	l.log.Debug("embedded NATS", "says", fmt.Sprintf(format, v...))
}

func (serverLog) Debugf(string, ...any) {}
func (serverLog) Tracef(string, ...any) {}
