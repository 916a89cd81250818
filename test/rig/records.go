package rig

import (
	"fmt"
	"strings"
	"time"
)

var deadLetterErrors = []string{"TimeoutException: no answer for order %d", "ValidationException: order %d has no lines", "customer c-%d is not known"}

// ParkedDeadLetter is the nth record of a route, to publish straight into a store that must be large. It has
// a body of 1 KiB and one of three causes, and failed in the queue "work".
func ParkedDeadLetter(route string, n int) Message {
	failure, body := fmt.Sprintf(deadLetterErrors[n%3], n), fmt.Sprintf(`{"shop":%d,"order":%d,"note":%q}`, n%7, n, strings.Repeat("x", 990))
	return Message{Subject: "$ROUTER.router.parked." + route + ".dead_lettered", Body: fmt.Appendf(nil,
		`{"version":1,"route":%[1]q,"reason":"dead_lettered","detail":%[2]q,"error":%[2]q,"subject":"in.new","message_id":"m-%[3]d",`+
			`"attempts":1,"parked_at":%[4]q,"body_size":%[5]d}`+"\n"+
			`{"identity":"%032[3]x","death":{"by":"x-death","queue":"work","reason":"rejected","error":%[2]q,"count":1},`+
			`"message":{"id":"m-%[3]d","subject":"in.new","origin":"work","headers":{"Tenant":"t1"}}}`+"\n%[6]s",
		route, failure, n, time.Now().UTC().Format(time.RFC3339Nano), len(body), body)}
}
