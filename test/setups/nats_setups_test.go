package setups

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// natsSetup is a way to run NATS. The rig's own client reaches the JetStream that the router is to use, with no settings.
type natsSetup struct {
	*rig.Rig
	// broker has the keys of the router's broker, and needs has those without which it cannot work.
	broker, needs string
	// advice is in the error when needs is left out.
	advice string
}

func newNATSSetup(t *testing.T, server *brokers.NATS, url string) natsSetup {
	return natsSetup{Rig: rig.On(t, server, brokers.NewVhost(t)), broker: fmt.Sprintf("url = %q\n", url)}
}

func (s natsSetup) needing(keys, advice string) natsSetup {
	s.needs, s.advice = keys+"\n", advice
	return s
}

func natsURLAs(user string, server *brokers.NATS) string {
	return "nats://" + user + ":secret@" + server.Addr()
}

// hostedAccount has room for the store, a source and an output, and for little else.
func hostedAccount(t *testing.T, routerPermissions string) natsSetup {
	server := brokers.PrivateNATS(t, fmt.Sprintf(`
		jetstream { store_dir: %q, limits { max_request_batch: 8, max_ack_pending: 50 } }
		no_auth_user: test
		accounts { APP {
			jetstream { max_mem: 0, max_file: 64MB, max_streams: 8, max_consumers: 2, max_ack_pending: 50, max_bytes_required: true, disk_max_stream_bytes: 6MB }
			users: [{ user: test }, { user: router, password: secret, permissions: { %s } }]
		} }`, t.TempDir(), routerPermissions))
	return newNATSSetup(t, server, natsURLAs("router", server))
}

// importedJetStream uses the accounts of the guide, without the lines that have the text leftOut.
func importedJetStream(t *testing.T, leftOut string) natsSetup {
	root, err := brokers.Root()
	rig.Must(t, err)
	page, err := os.ReadFile(filepath.Join(root, "docs", "nats-setups.md"))
	rig.Must(t, err)
	_, accounts, _ := strings.Cut(string(page), "```text\n")
	accounts, _, _ = strings.Cut(accounts, "```")
	conf := "DATA_PASSWORD: secret\nROUTER_PASSWORD: secret\nno_auth_user: data\n"
	for line := range strings.Lines(accounts) {
		if leftOut == "" || !strings.Contains(line, leftOut) {
			conf += line
		}
	}
	server := brokers.PrivateNATS(t, conf)
	s := newNATSSetup(t, server, natsURLAs("router", server))
	s.broker += "inbox_prefix = '_INBOX_router'\n"
	return s.needing("api_prefix = 'shared.API'", "set api_prefix")
}

var natsSetups = map[string]func(t *testing.T) natsSetup{
	"leaf with its own JetStream": func(t *testing.T) natsSetup {
		_, leaf := brokers.PrivateNATSLeaf(t, "hub", "edge", "")
		return newNATSSetup(t, leaf, leaf.URL())
	},
	"leaf without JetStream": func(t *testing.T) natsSetup {
		hub, leaf := brokers.PrivateNATSLeaf(t, "hub", "", "")
		return newNATSSetup(t, hub, leaf.URL()).needing("domain = 'hub'", "set domain")
	},
	"another domain than the leaf's": func(t *testing.T) natsSetup {
		hub, leaf := brokers.PrivateNATSLeaf(t, "hub", "edge", "")
		return newNATSSetup(t, hub, leaf.URL()).needing("domain = 'hub'", "")
	},
	"imported": func(t *testing.T) natsSetup { return importedJetStream(t, "") },
	"hosted":   func(t *testing.T) natsSetup { return hostedAccount(t, "") },
	"hosted, with limits that the user may not see and one inbox": func(t *testing.T) natsSetup {
		return hostedAccount(t, `publish: { deny: ["$JS.API.INFO"] }, subscribe: ["_INBOX_a.>"]`).needing("inbox_prefix = '_INBOX_a'", "set inbox_prefix")
	},
	"TLS first": func(t *testing.T) natsSetup {
		// The rig's client has no TLS, so it uses the hub of a leaf node that has.
		cert, key := rig.LoopbackCertificate(t)
		hub, leaf := brokers.PrivateNATSLeaf(t, "hub", "", fmt.Sprintf("tls { cert_file: %q, key_file: %q, handshake_first: true }", cert, key))
		s := newNATSSetup(t, hub, "tls://"+leaf.Addr())
		s.broker += fmt.Sprintf("domain = 'hub'\ntls.ca = %q\n", cert)
		return s.needing("tls.handshake_first = true", "set tls.handshake_first = true")
	},
	"WebSocket": func(t *testing.T) natsSetup {
		addr := rig.FreeAddr(t)
		return newNATSSetup(t, brokers.PrivateNATS(t, fmt.Sprintf("websocket { listen: %q, no_tls: true }", addr)), "ws://"+addr)
	},
	"WebSocket with TLS": func(t *testing.T) natsSetup {
		addr := rig.FreeAddr(t)
		cert, key := rig.LoopbackCertificate(t)
		s := newNATSSetup(t, brokers.PrivateNATS(t, fmt.Sprintf("websocket { listen: %q, tls { cert_file: %q, key_file: %q } }", addr, cert, key)), "wss://"+addr)
		s.broker += fmt.Sprintf("tls.ca = %q\n", cert)
		return s
	},
}

// lifeCycleRoutes sends to an exchange that takes only what a test has bound. The rest is retried and parked.
const lifeCycleRoutes = `
[brokers.rabbit]
url = "${AMQP_URL}"

[routes.down]
from = { broker = "nats", stream = "IN", subjects = ["in.>"], create = true }
to.out = { broker = "rabbit", exchange = "amq.topic" }
retry = { attempts = 2, delays = ["50ms"] }

[routes.up]
from = { broker = "rabbit", queue = "up", create = true }
to.out = { broker = "nats", stream = "OUT", subject = "out.{subject}", create = true }
`

func (s natsSetup) writeRoutes(more string) {
	s.Routes("[brokers.nats]\n" + s.broker + s.needs + lifeCycleRoutes + more)
}

func TestLifeCycleOnEachNATSSetup(t *testing.T) {
	t.Parallel()
	for name, start := range natsSetups {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			s.CreateQueue("out")
			s.Bind("out", "amq.topic", "in.good")
			if s.advice != "" {
				s.Routes("[brokers.nats]\n" + s.broker + lifeCycleRoutes)
				result := s.Command("check", "--live")
				rig.Equal(t, "the check fails", result.Status != 0, true)
				rig.Contains(t, result.String(), s.advice)
			}
			s.writeRoutes("")
			s.Output("check", "--live")
			router := s.Start("down", "up")
			for _, what := range []string{`stream "IN"`, `stream "OUT"`, `stream "router_parked"`, `bucket "router_status"`} {
				router.WaitForLog("created", "what="+what)
			}

			good, up := rig.Messages("good", 60, 100), rig.Messages("up", 20, 100)
			s.PublishNATS("in.good", good)
			s.PublishQueue("up", up)
			s.WaitForQueue("out", len(good))
			s.WaitForStream("OUT", len(up))
			rig.ExactlyOnce(t, good, s.DrainQueue("out"))

			// The last is just below max_payload, so its record is above.
			bad := append(rig.Messages("bad", 20, 100), rig.Messages("large", 1, 1<<20-100)...)
			s.PublishNATS("in.bad", bad)
			for _, parked := range s.WaitForParked(len(bad)) {
				rig.Equal(t, "attempts", parked.Attempts, 2)
			}
			router.WaitForLog("created", `what=object store "router_bodies"`)
			s.WaitForStatus("down", func(status rig.RouteStatus) bool { return status.Parked == len(bad) && status.Replicas == 1 })
			s.Output("check", "--live")

			s.Output("pause", "down")
			s.WaitForStatus("down", func(status rig.RouteStatus) bool { return status.State == "paused" })
			s.Bind("out", "amq.topic", "in.bad")
			s.Output("redrive", "--route", "down")
			rig.ExactlyOnce(t, bad, s.DrainQueue("out"))
			rig.Equal(t, "parked", len(s.Parked()), 0)
			rig.Equal(t, "chunks", s.StreamLength("OBJ_router_bodies"), 0)

			s.Output("replay", "down", "--to-seq", fmt.Sprint(len(good)))
			rig.ExactlyOnce(t, good, s.DrainQueue("out"))

			later := rig.Messages("later", 5, 100)
			s.PublishNATS("in.good", later)
			s.Output("resume", "down")
			s.WaitForQueue("out", len(later))
			router.Stop()
			rig.ExactlyOnce(t, later, s.DrainQueue("out"))
			rig.Equal(t, "unacked", s.Consumer("IN", "router-down").NumAckPending, 0)
		})
	}
}
