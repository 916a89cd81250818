package security

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

const (
	newAcks   = "feature_flags { js_ack_fc_v2: true }"
	hubDomain = "jetstream { store_dir: STORE_DIR, domain: hub }"
)

// startLimitedNATS returns the server that has the streams, and the one that has the router's user. They differ only with a leaf.
func startLimitedNATS(t *testing.T, g grants) (server, entry *brokers.NATS) {
	t.Helper()
	const tester = "{ user: tester, password: t }"
	router := "{ user: router, password: r\n" + g.nats + "}"
	account := fmt.Sprintf("A { jetstream { %s }, users [%s, %s] }", g.limits, tester, router)
	switch g.way {
	case throughLeaf:
		addr := rig.FreeAddr(t)
		server = startNATS(t, fmt.Sprintf("%s\nleafnodes { listen: %q }", hubDomain, addr), account)
		entry = startNATS(t, fmt.Sprintf("jetstream { store_dir: STORE_DIR, domain: leaf }\nleafnodes { remotes [{ url: 'nats://tester:t@%s', account: A }] }", addr), account)
		waitForHub(t, entry)
		return server, entry
	case throughImport:
		account = fmt.Sprintf(`A { jetstream: enabled, users [%s], exports [%s] }, B { users [%s], imports [%s] }`, tester, exports, router, imports)
	case direct:
	}
	server = startNATS(t, g.server, account)
	return server, server
}

// What account B needs of account A to use its JetStream.
const (
	exports = `
		{ service: "$JS.API.>", response_type: stream }, { service: "$JS.ACK.>" }, { service: "$JS.FC.>" }
		{ service: "$KV.>" }, { service: "$O.>" }, { service: "$ROUTER.>" }, { service: "invoices.>" }, { stream: "_INBOX_router.>" }`
	imports = `
		{ service: { account: A, subject: "$JS.API.>" }, to: "shared.API.>" }
		{ service: { account: A, subject: "$KV.>" }, to: "shared.API.$KV.>" }
		{ service: { account: A, subject: "$JS.ACK.>" } }, { service: { account: A, subject: "$JS.FC.>" } }
		{ service: { account: A, subject: "$O.>" } }, { service: { account: A, subject: "$ROUTER.>" } }
		{ service: { account: A, subject: "invoices.>" } }, { stream: { account: A, subject: "_INBOX_router.>" } }`
)

// startNATS starts a server on which a client with no login is the user tester. STORE_DIR in config is the server's directory.
func startNATS(t *testing.T, config, accounts string) *brokers.NATS {
	t.Helper()
	server := brokers.PrivateNATS(t, "")
	config = strings.ReplaceAll(config, "STORE_DIR", strconv.Quote(server.Dir))
	rig.Must(t, server.Configure(config+"\nno_auth_user: tester\nauthorization { timeout: 30 }\naccounts { "+accounts+" }"))
	rig.Must(t, server.Restart())
	return server
}

func waitForHub(t *testing.T, leaf *brokers.NATS) {
	t.Helper()
	conn, err := nats.Connect(leaf.URL())
	rig.Must(t, err)
	defer conn.Close()
	hub, err := jetstream.NewWithDomain(conn, "hub")
	rig.Must(t, err)
	rig.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := hub.AccountInfo(ctx)
		return err
	})
}
