package console

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/config"
)

const (
	maxHeaderBytes = 64 << 10
	// maxRequestBytes has room for the largest body that can be edited here, with every byte escaped.
	maxRequestBytes = 8 * maxEditedBytes
	// maxLoginBytes is the most that is read from a client that has not shown the token.
	maxLoginBytes = 4 << 10
	cookieLife    = 24 * time.Hour
)

var securityHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "same-origin",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Cache-Control":                "no-store",
}

// guard refuses a request that is for another host or from another site. Only one that has the token reaches private.
func (s *Server) guard(public, private http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range securityHeaders {
			w.Header().Set(name, value)
		}
		w = timedWriter{w}
		switch {
		case !s.isOwnHost(r):
			http.Error(w, "The console does not answer to this host name. To allow one, start it with --host NAME.", http.StatusMisdirectedRequest)
		case isCrossSite(r):
			http.Error(w, "The console refuses requests from other sites.", http.StatusForbidden)
		case r.URL.Path == "/login" || strings.HasPrefix(r.URL.Path, "/assets/"):
			http.MaxBytesHandler(public, maxLoginBytes).ServeHTTP(w, r)
		case s.hasToken(r):
			http.MaxBytesHandler(private, maxRequestBytes).ServeHTTP(w, r)
		case isAPI(r):
			w.Header().Set("WWW-Authenticate", "Bearer")
			s.fail(w, r, errNoToken)
		default:
			s.loginPage(w, r, r.URL.RequestURI(), nil)
		}
	})
}

// isOwnHost keeps out a site that has pointed its own name at this address. The port is not compared, since a tunnel changes it.
func (s *Server) isOwnHost(r *http.Request) bool {
	host := withoutPort(r.Host)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	own := append([]string{s.options.Listen, local.String()}, s.options.Hosts...)
	return config.IsLoopback(host) || s.certificate != nil && s.certificate.Leaf.VerifyHostname(host) == nil ||
		host != "" && slices.ContainsFunc(own, func(name string) bool { return strings.EqualFold(withoutPort(name), host) })
}

// isCrossSite lets another site link to a page, and do nothing else. CrossOriginProtection allows every GET, so the request is checked as if it were a POST.
func isCrossSite(r *http.Request) bool {
	if r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" && !isAPI(r) {
		return false
	}
	asPost := *r
	asPost.Method = http.MethodPost
	return http.NewCrossOriginProtection().Check(&asPost) != nil
}

func (s *Server) hasToken(r *http.Request) bool {
	if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
		return isSameSecret(token, s.token)
	}
	want := s.cookie()
	return slices.ContainsFunc(r.CookiesNamed(want.Name), func(c *http.Cookie) bool { return isSameSecret(c.Value, want.Value) })
}

func isSameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// cookie has the port in its name, since a browser shares cookies among the ports of a host. Its value does not reveal the token.
func (s *Server) cookie() *http.Cookie {
	sum := sha256.Sum256([]byte("cookie " + s.token))
	return &http.Cookie{
		Name: "router-console-" + s.port(), Value: hex.EncodeToString(sum[:]), Path: "/", MaxAge: int(cookieLife.Seconds()),
		HttpOnly: true, Secure: s.certificate != nil, SameSite: http.SameSiteLaxMode,
	}
}

// login exchanges the token for the cookie.
func (s *Server) login(w http.ResponseWriter, r *http.Request) {
	token, next := strings.TrimSpace(r.FormValue("token")), r.FormValue("next")
	if !isSameSecret(token, s.token) {
		s.loginPage(w, r, next, errWrongToken)
		return
	}
	http.SetCookie(w, s.cookie())
	http.Redirect(w, r, localPath(next), http.StatusSeeOther)
}

// localPath keeps only the path and the query of a link, so that a redirect stays on this site.
func localPath(link string) string {
	u, err := url.Parse(link)
	if err != nil {
		return "/"
	}
	return (&url.URL{Path: "/" + strings.TrimLeft(u.Path, "/"), RawQuery: u.RawQuery}).String()
}

var loginTemplate = parsePage("login")

// loginPage tells a client without the token nothing about the deployment.
func (s *Server) loginPage(w http.ResponseWriter, r *http.Request, next string, err error) {
	p := page[struct{}]{frame: frame{Title: "Sign in", URL: r.URL, Form: url.Values{"next": {next}}}}
	if err != nil {
		p.Failure = classify(err)
	}
	writeTemplates(w, http.StatusUnauthorized, loginTemplate, p, "start", "end")
}

// timedWriter gives each write its own deadline, since a live response as a whole has none.
type timedWriter struct{ http.ResponseWriter }

func (w timedWriter) Write(data []byte) (int, error) {
	if err := http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return w.ResponseWriter.Write(data)
}

// Unwrap is for http.ResponseController.
func (w timedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
