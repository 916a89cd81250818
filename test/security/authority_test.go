package security

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"time"

	"wasmrouter/test/rig"
)

// authority issues certificates. dir has its own as ca.pem, and server.pem with server.key for "localhost".
type authority struct {
	dir  string
	pem  string
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

func newAuthority(t *testing.T) *authority {
	t.Helper()
	a := &authority{dir: t.TempDir()}
	a.pem, _ = a.issue(t, "authority")
	cert, key := a.issue(t, "localhost")
	for name, content := range map[string]string{"ca.pem": a.pem, "server.pem": cert, "server.key": key} {
		rig.Must(t, os.WriteFile(filepath.Join(a.dir, name), []byte(content), 0o600))
	}
	return a
}

// issue returns a certificate and its key. The first that it makes is the authority's own.
func (a *authority) issue(t *testing.T, name string) (certPEM, keyPEM string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Must(t, err)
	cert := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, KeyUsage: x509.KeyUsageDigitalSignature,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), BasicConstraintsValid: true,
	}
	if a.cert == nil {
		cert.IsCA, cert.KeyUsage = true, x509.KeyUsageCertSign
		a.cert, a.key = cert, key
	}
	der, err := x509.CreateCertificate(rand.Reader, cert, a.cert, key.Public(), a.key)
	rig.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	rig.Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

const (
	trusting  = `tls = { ca = "ca.pem" }`
	mutualTLS = `tls = { ca = "ca.pem", cert = "client.pem", key = "client.key" }`
)

// certify writes the files that mutualTLS names.
func (f *fixture) certify(a *authority, name string) {
	cert, key := a.issue(f.T, name)
	f.Write("ca.pem", []byte(a.pem))
	f.Write("client.pem", []byte(cert))
	f.secret("client.key", key)
}
