package connection

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/config"
)

// tokenInterval is how often a token's file is read.
const tokenInterval = time.Second

// login is what a handshake needs. tls is nil for a connection without TLS.
type login struct {
	vhost string
	auth  amqp.Authentication
	tls   *tls.Config
}

// openSocket reads the broker's credentials and certificates, and connects to the host of a URL.
func openSocket(ctx context.Context, conf *config.Broker, url string) (*redial.Socket, login, error) {
	uri, err := amqp.ParseURI(url)
	if err != nil {
		return nil, login{}, err
	}
	l := login{vhost: uri.Vhost}
	l.auth, err = authentication(conf)
	if err != nil {
		return nil, l, err
	}
	if conf.TLS != nil {
		l.tls, err = redial.TLS(conf.TLS)
		if err != nil {
			return nil, l, err
		}
		l.tls.ServerName = uri.Host
	}
	socket, err := redial.Dial(ctx, net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)))
	return socket, l, err
}

// authentication reads the broker's files as they are now.
func authentication(conf *config.Broker) (amqp.Authentication, error) {
	if conf.TokenFile != "" {
		token, err := redial.Secret(conf.Token, conf.TokenFile)
		return &amqp.PlainAuth{Username: conf.User, Password: token}, err
	}
	if conf.User == "" {
		return &amqp.ExternalAuth{}, nil
	}
	password, err := redial.Secret(conf.Password, conf.PasswordFile)
	return &amqp.PlainAuth{Username: conf.User, Password: password}, err
}

// explicitRefusalAuth asks the broker to say when it refuses a login. Otherwise it is silent
// for three seconds and disconnects, which looks like a network fault. The library overwrites the
// capabilities just before it calls Response, so only there can one be added.
type explicitRefusalAuth struct {
	amqp.Authentication
	properties amqp.Table
}

func (a explicitRefusalAuth) Response() string {
	if capabilities, ok := a.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return a.Authentication.Response()
}

// explainLogin names the credential that was refused.
func explainLogin(conf *config.Broker, err error) error {
	byCertificate := conf.TokenFile == "" && conf.User == ""
	switch {
	case errors.Is(err, amqp.ErrCredentials):
		return ErrLost // the library returns ErrCredentials when there was no answer at all
	case errors.Is(err, amqp.ErrVhost), ReplyCode(err) == amqp.NotAllowed:
		return fmt.Errorf("the broker refuses the virtual host in the url: check its name, and the user's permissions and limits in it: %w", err)
	case ReplyCode(err) != amqp.AccessRefused:
		return err
	case byCertificate && errors.Is(err, amqp.ErrSASL):
		return fmt.Errorf("the broker offers no login by this certificate: enable EXTERNAL there, and have it trust the issuer: %w", err)
	case errors.Is(err, amqp.ErrSASL):
		return fmt.Errorf("the broker offers no login by PLAIN: %w", err)
	case byCertificate:
		return fmt.Errorf("the broker refuses the certificate in tls.cert: %w", err)
	case conf.TokenFile != "":
		return fmt.Errorf("the broker refuses the token in token_file: %w", err)
	default:
		return fmt.Errorf("the broker refuses the user or the password: %w", err)
	}
}

// renewToken gives the broker each new token in the file, until the connection
// closes. The broker may answer a bad token by closing it, so a token must be read
// twice in a row. That rules out a file that is half written.
func (c *Conn) renewToken(conf *config.Broker, inUse string, closes <-chan *amqp.Error) {
	for last := inUse; ; {
		select {
		case <-closes:
			return
		case <-time.After(tokenInterval):
		}
		token, err := redial.Secret(conf.Token, conf.TokenFile)
		if err == nil && token == last && token != inUse {
			if <-c.Start(func() error { return c.UpdateSecret(token, "the token's file has changed") }) != nil {
				c.socket.Break() // the next dial reports what is wrong
				return
			}
			inUse = token
		}
		last = token
	}
}
