package rig

import (
	"fmt"
	"strings"
)

// Brokers starts a routes file: it names the rig's brokers "nats" and "rabbit".
const Brokers = Unmanaged + `management_url = "${MANAGEMENT_URL}"
`

// Unmanaged is Brokers with no management_url, so the router cannot see RabbitMQ's settings.
const Unmanaged = `[brokers.nats]
url = "${NATS_URL}"

[brokers.rabbit]
url = "${AMQP_URL}"
`

// The usual sources and outputs of a route. The router creates each of them.
const (
	FromStream = `{ broker = "nats", stream = "IN", subjects = ["in.>"], create = true }`
	FromQueue  = `{ broker = "rabbit", queue = "in", exchange = "amq.topic", keys = ["in.#"], create = true }`
	ToStream   = `{ broker = "nats", stream = "OUT", subject = "out.{subject}", create = true }`
	ToQueue    = `{ broker = "rabbit", queue = "out", create = true }`
)

const (
	// FarBroker names the rig's RabbitMQ a second time, as "far". LinkRabbit("FAR_URL") puts a link in front of it.
	FarBroker = "[brokers.far]\nurl = '${FAR_URL}'\n"
	// ToFarQueue is the queue "out" on FarBroker. Its timeout is long, so a slow link causes no resend.
	ToFarQueue = `{ broker = "far", queue = "out", timeout = "2m", create = true }`
)

// Route returns the table of a route with the output "out" and more lines.
func Route(name, from, to string, more ...string) string {
	return fmt.Sprintf("[routes.%s]\nfrom = %s\nto.out = %s\n%s\n", name, from, to, strings.Join(more, "\n"))
}

// With adds keys to an inline table.
func With(table, keys string) string { return strings.Replace(table, "{", "{ "+keys+",", 1) }
