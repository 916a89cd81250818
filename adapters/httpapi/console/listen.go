package console

import (
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/admin"
	"wasmrouter/engine/config"
)

// minTokenLength makes guessing a token hopeless, if its characters are random.
const minTokenLength = 16

// Options are the flags of `router console`.
type Options struct {
	Listen string
	// TokenFile is empty for a new random token.
	TokenFile       string
	TLSCert, TLSKey string
	AllowInsecure   bool
	// Hosts are further names by which browsers reach the console.
	Hosts    []string
	ReadOnly bool
}

// Listen checks the options and opens the port. Serve closes it.
func Listen(options Options) (*Server, error) {
	s := &Server{options: options}
	host, _, err := net.SplitHostPort(options.Listen)
	if err != nil {
		return nil, admin.InvalidInput("listen", " %q is not HOST:PORT, such as 127.0.0.1:8480", options.Listen)
	}
	if options.TLSCert == "" && !config.IsLoopback(host) && !options.AllowInsecure {
		return nil, admin.InvalidInput("listen", " %s is not loopback, and would carry the token and messages in plaintext: add --tls-cert and --tls-key, or --allow-insecure", options.Listen)
	}
	s.token, err = readToken(options.TokenFile)
	if err != nil {
		return nil, err
	}
	if options.TLSCert != "" {
		pair, err := tls.LoadX509KeyPair(options.TLSCert, options.TLSKey)
		if err != nil {
			return nil, admin.Usagef("reading --tls-cert and --tls-key: %w", err)
		}
		s.certificate = &pair
	}
	s.listener, err = net.Listen("tcp", options.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen", err)
	}
	if s.certificate != nil {
		s.listener = tls.NewListener(s.listener, &tls.Config{Certificates: []tls.Certificate{*s.certificate}, MinVersion: tls.VersionTLS12})
	}
	return s, nil
}

func readToken(file string) (string, error) {
	if file == "" {
		return rand.Text(), nil
	}
	token, err := redial.Secret(config.Secret{}, file)
	token = strings.TrimSpace(token)
	switch {
	case err != nil:
		return "", admin.InvalidInput("token-file", ": %w", err)
	case len(token) < minTokenLength || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", admin.InvalidInput("token-file", " must hold one line of at least %d ASCII characters with no spaces, such as the output of openssl rand -hex 16", minTokenLength)
	}
	return token, nil
}

// Link is where to open the console. It has the token only if that is new, so that one from a file stays out of logs.
func (s *Server) Link() string {
	link := url.URL{Scheme: "http", Host: net.JoinHostPort(s.linkHost(), s.port()), Path: "/"}
	if s.certificate != nil {
		link.Scheme = "https"
	}
	if s.options.TokenFile == "" {
		link.Path, link.RawQuery = "/login", "token="+s.token
	}
	return link.String()
}

func (s *Server) linkHost() string {
	switch host := withoutPort(s.options.Listen); {
	case host != "" && !net.ParseIP(host).IsUnspecified():
		return host
	case len(s.options.Hosts) > 0:
		return withoutPort(s.options.Hosts[0])
	}
	return "localhost"
}

func (s *Server) port() string { return strconv.Itoa(s.listener.Addr().(*net.TCPAddr).Port) }

func withoutPort(host string) string { return (&url.URL{Host: host}).Hostname() }
