package amqpwire

import (
	"encoding/base64"
	"strings"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

// DirectReplyTo is the pseudo-queue that a caller consumes from and gives as reply_to. The broker replaces
// it with a direct reply-to address, which begins with this name and is good anywhere on that cluster.
const DirectReplyTo = "amq.rabbitmq.reply-to"

// IsDirectReply reports whether address is a direct reply-to address. One that is not UTF-8 is none: RabbitMQ 3.13
// closes the connection that publishes to it, and a stream closes the one that sends it as a reply_to.
func IsDirectReply(address string) bool {
	return strings.HasPrefix(address, DirectReplyTo+".") && utf8.ValidString(address)
}

// takeDirectReply moves a direct reply-to address out of p, to be carried as a header unless headers has it already.
func takeDirectReply(p *message.Properties, headers message.Headers, carried []message.Header) []message.Header {
	address := p.ReplyTo
	if !strings.HasPrefix(address, DirectReplyTo) {
		return carried
	}
	p.ReplyTo = ""
	if have, ok := headers.Get(message.OriginalPrefix + replyToName); ok && have.Kind() == message.KindText && have.String() == address {
		return carried
	}
	return append(carried, message.Header{Name: replyToName, Value: message.Text(address)})
}

// KeepDirectReply puts m's direct reply-to address back into out, which was encoded from m for the cluster that m came from.
func KeepDirectReply(out *amqp.Publishing, m *message.Message, frameMax int) (amqp.Publishing, *message.Failure) {
	address := m.Properties.ReplyTo
	if len(address) <= MaxShortString {
		out.ReplyTo = address
	}
	return CheckSize(out, frameMax)
}

// WellFormedDirectReply reports whether a direct reply-to address is as RabbitMQ makes them: an Erlang process id and a
// key, each in base64. RabbitMQ 3.13 closes the connection that publishes to one whose process id it cannot read.
func WellFormedDirectReply(address string) bool {
	process, key, _ := strings.Cut(strings.TrimPrefix(address, DirectReplyTo+"."), ".")
	term, err := base64.StdEncoding.DecodeString(process)
	return err == nil && key != "" && isProcessID(term)
}

// Tags of Erlang's external term format.
const (
	termVersion      = 131
	termNewPid       = 88
	termAtom         = 100
	termUTF8Atom     = 118
	termSmallUTF8    = 119
	pidNumbersLength = 12
)

// isProcessID reports whether term is a process id: a node's name in ASCII, and three numbers.
func isProcessID(term []byte) bool {
	if len(term) < 5+pidNumbersLength || term[0] != termVersion || term[1] != termNewPid {
		return false
	}
	node := term[3 : len(term)-pidNumbersLength]
	switch tag := term[2]; {
	case (tag == termAtom || tag == termUTF8Atom) && node[0] == 0:
		node = node[1:] // the length has two bytes
	case tag != termSmallUTF8:
		return false
	}
	name, rest, ok := cutShortString(node)
	return ok && len(rest) == 0 && !strings.ContainsFunc(string(name), func(r rune) bool { return r > '~' })
}
