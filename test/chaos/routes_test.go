//go:build chaos

package chaos

import (
	"fmt"
	"strings"
)

// route is named for its pairing, such as "n2r" from NATS to RabbitMQ. One that ends in "_keyed" has order_by.
type route string

var routes = []route{"n2r", "r2r", "r2n", "n2n", "n2r_keyed", "r2r_keyed", "r2n_keyed", "n2n_keyed"}

func (r route) fromRabbit() bool { return r[0] == 'r' }
func (r route) toRabbit() bool   { return r[2] == 'r' }
func (r route) isOrdered() bool  { return strings.HasSuffix(string(r), "_keyed") }

// out names the route's destination.
func (r route) out() string { return "out-" + string(r) }

// table is the route in the routes file.
func (r route) table() string {
	from := `{ broker = "nats", stream = "in-NAME", subjects = ["NAME.*"], create = true, ack_wait = "` + ackWait.String() + `" }`
	if r.fromRabbit() {
		from = `{ broker = "rabbit", queue = "in-NAME", exchange = "amq.topic", keys = ["NAME.*"], create = true }`
	}
	to := `{ broker = "nats", stream = "out-NAME", subject = "out.NAME", create = true }`
	if r.toRabbit() {
		to = `{ broker = "rabbit", queue = "{subject.2}", hold = "output" }`
	}
	text := fmt.Sprintf("[routes.NAME]\nfrom = %s\nto.out = %s\nin_flight = %d\nretry = { attempts = 2, delays = [\"100ms\"] }\n", from, to, inFlight)
	if r.isOrdered() {
		text += "order_by = \"body.key\"\n"
	}
	return strings.ReplaceAll(text, "NAME", string(r))
}
