package console

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"strings"
	"testing"

	"wasmrouter/test/rig"
)

const (
	formType  = "application/x-www-form-urlencoded"
	fileToken = "0123456789abcdef0123"
)

func TestOnlyTheTokenFromItsOwnSiteGetsIn(t *testing.T) {
	t.Parallel()
	i := newIncident(t, rig.New(t))
	i.fail(1, "secret-%d", "failed %d", `{"n":%d}`)
	c := startConsole(t, i.Rig, "--host", "console.example")
	const purge = `{"verb":"purge","all":true}`

	for _, path := range []string{"/", "/parked/1", "/routes/dead/tail", "/api/parked", "/api/parked/1/body", "/assets/../api/parked", "/assets/a/b", "/nowhere", "/login?token=wrong"} {
		for _, authorization := range []string{"", "Bearer ", "Bearer " + c.token + "x"} {
			if r := c.send("GET", path, "", "Authorization", authorization); r.status == http.StatusOK || strings.Contains(r.body, "secret-0") || strings.Contains(r.body, `class="store"`) || r.header.Get("Set-Cookie") != "" {
				t.Errorf("%s with %q: %+v", path, authorization, r)
			}
		}
	}
	c.expect(c.send("POST", "/api/operations", purge, "Authorization", ""), http.StatusUnauthorized)

	login := c.send("GET", strings.TrimPrefix(c.link, c.base), "", "Authorization", "")
	c.expect(login, http.StatusSeeOther)
	rig.Contains(t, login.header.Get("Set-Cookie"), "HttpOnly", "SameSite=Lax")
	cookie, _, _ := strings.Cut(login.header.Get("Set-Cookie"), ";")
	rig.Equal(t, "the cookie has the token", strings.Contains(cookie, c.token), false)
	withCookie := func(method, path, body string, headers ...string) response {
		return c.send(method, path, body, append([]string{"Authorization", "", "Cookie", cookie}, headers...)...)
	}
	page := withCookie("GET", "/parked/1", "")
	c.expect(page, http.StatusOK, "secret-0")
	rig.Contains(t, page.header.Get("Content-Security-Policy"), "default-src 'none'", "script-src 'self';", "frame-ancestors 'none'")
	for next, want := range map[string]string{"/parked?route=dead": "/parked?route=dead", "//other.example/x": "/x", `/%5Cother.example`: "/%5Cother.example"} {
		r := c.send("POST", "/login", "token="+c.token+"&next="+next, "Content-Type", formType)
		rig.Equal(t, "the redirect for "+next, r.header.Get("Location"), want)
	}

	for _, headers := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://other.example"}, {"Origin", "null"}} {
		c.expect(withCookie("POST", "/api/operations", purge, headers...), http.StatusForbidden)
		c.expect(withCookie("POST", "/operations", "verb=purge&all=true", append(headers, "Content-Type", formType, "Sec-Fetch-Dest", "document")...), http.StatusForbidden)
		c.expect(withCookie("GET", "/api/parked", "", headers...), http.StatusForbidden)
	}
	c.expect(withCookie("GET", "/parked", "", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"), http.StatusOK)
	for host, status := range map[string]int{
		"other.example": http.StatusMisdirectedRequest, "127.0.0.1.other.example:80": http.StatusMisdirectedRequest, "192.0.2.1": http.StatusMisdirectedRequest,
		"localhost:9000": http.StatusOK, "[::1]:9000": http.StatusOK, "Console.example": http.StatusOK,
	} {
		c.expect(c.send("GET", "/api/parked", "", "Host", host), status)
	}
	c.expect(c.send("POST", "/api/operations", purge+strings.Repeat(" ", 8<<20)), http.StatusRequestEntityTooLarge)
	c.stop()
	rig.Equal(t, "parked messages", len(i.Parked()), 1)
}

func TestReadOnlyConsoleOverTLSHasNoAction(t *testing.T) {
	t.Parallel()
	i := newIncident(t, rig.New(t))
	i.fail(2, "m-%d", "failed %d", `{"n":%d}`)
	i.Output("parked", "purge", "--id", "2", "--yes", "--op", "earlier")
	i.Write("token", []byte("\ufeff"+fileToken+"\r\n"))
	certFile, keyFile := rig.LoopbackCertificate(t)
	c := startConsole(t, i.Rig, "--read-only", "--token-file", "token", "--tls-cert", certFile, "--tls-key", keyFile)
	rig.Equal(t, "the link", c.link, c.base+"/")
	certificate, err := os.ReadFile(certFile)
	rig.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	c.token, c.client.Transport = fileToken, &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}
	rig.Contains(t, c.send("GET", "/login?token="+fileToken, "").header.Get("Set-Cookie"), "Secure")

	for _, path := range []string{"/", "/routes/dead", "/parked", "/parked/1", "/operations", "/operations/earlier"} {
		page := c.await(path, "read-only", "dead")
		for _, action := range []string{`method="post"`, `href="/redrive`, `href="/discard`, "/edit", "checkbox"} {
			if strings.Contains(page, action) {
				t.Errorf("%s has %s", path, action)
			}
		}
	}
	for _, path := range []string{"/routes/dead/pause", "/routes/dead/resume", "/operations", "/operations/earlier/resume", "/operations/earlier/cancel"} {
		c.expect(c.send("POST", path, "verb=purge&all=true", "Content-Type", formType), http.StatusForbidden, "read-only")
		c.expect(c.send("POST", "/api"+path, `{"verb":"purge","all":true}`), http.StatusForbidden, "read-only")
	}
	rig.Equal(t, "parked messages", len(i.Parked()), 1)
}

func TestUnsafeFlagsAreRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Unmanaged + deadLetterRoute)
	r.Write("short", []byte("secret\n"))
	for flags, want := range map[string]string{
		"--listen 0.0.0.0:0": "add --tls-cert and --tls-key, or --allow-insecure",
		"--listen :0":        "is not loopback",
		"--listen 8480":      "is not HOST:PORT",
		"--token-file short": "at least 16",
		"--tls-cert c.pem":   "--tls-key",
	} {
		result := r.Command(append([]string{"console"}, strings.Fields(flags)...)...)
		rig.Equal(t, "the status of "+flags, result.Status, 2)
		rig.Contains(t, result.Stderr, want)
	}
}
