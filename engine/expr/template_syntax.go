package expr

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Syntax is the kind of text that a Template makes.
type Syntax uint8

// The syntaxes.
const (
	SubjectSyntax  Syntax = iota // a NATS subject
	KeySyntax                    // an AMQP routing key
	QueueSyntax                  // a RabbitMQ queue's name
	ExchangeSyntax               // a RabbitMQ exchange's name
	TextSyntax                   // a header's value, which may be any text
)

// maxLength is the most bytes that a template may make.
func (s Syntax) maxLength() int {
	switch s {
	case SubjectSyntax:
		return 1024 // This is far under NATS's 4 KiB control line. A longer line closes the connection.
	case TextSyntax:
		return 1 << 20
	default:
		return 255
	}
}

// advice says what an address may be.
func (s Syntax) advice() string {
	if s == SubjectSyntax {
		return `write plain tokens joined by single dots, such as "orders.new" or "orders.{subject}"`
	}
	return `begin it with a short word of your own, such as "orders.{subject}"`
}

// reservedPrefix is the start of the addresses that belong to a broker or to the router.
type reservedPrefix struct{ prefix, purpose string }

func (s Syntax) reservedPrefixes() []reservedPrefix {
	const forNATS, forRabbit = "kept for NATS itself", "kept for RabbitMQ itself"
	switch s {
	case SubjectSyntax:
		return []reservedPrefix{{"$", forNATS}, {"_INBOX", forNATS}, {"_R_.", forNATS}, {"_GR_.", forNATS}}
	case QueueSyntax:
		return []reservedPrefix{{"amq.", forRabbit}, {"router.", "kept for the router's own queues"}}
	case ExchangeSyntax:
		// amq.topic and the like are for applications.
		return []reservedPrefix{{"amq.rabbitmq.", forRabbit}, {"amq.default", forRabbit}, {"router.", "kept for the router's own exchanges"}}
	default:
		return nil
	}
}

// reservation returns the reserved prefix that an address has, or nil.
func (t Template) reservation(address string) *reservedPrefix {
	for i := range t.reserved {
		if strings.HasPrefix(address, t.reserved[i].prefix) {
			return &t.reserved[i]
		}
	}
	return nil
}

// addressProblem says why a whole address is not allowed, or returns "". It
// looks at the whole because a prefix can be made of several parts.
func (t Template) addressProblem(address string) string {
	if limit := t.syntax.maxLength(); len(address) > limit {
		return fmt.Sprintf("is %d bytes long, over the limit of %d", len(address), limit)
	}
	if address == "" && t.syntax != KeySyntax && t.syntax != TextSyntax {
		return "is empty"
	}
	if reserved := t.reservation(address); reserved != nil {
		return fmt.Sprintf("begins with %q, which is %s", reserved.prefix, reserved.purpose)
	}
	return t.syntax.textProblem(address)
}

// textProblem says why text cannot be an address or a part of one, or returns "".
func (s Syntax) textProblem(text string) string {
	switch {
	case s == KeySyntax, s == TextSyntax:
		return "" // Nothing in a published routing key instructs RabbitMQ.
	case !utf8.ValidString(text):
		return "is not UTF-8"
	case s == SubjectSyntax:
		return subjectProblem(text)
	case strings.ContainsFunc(text, unicode.IsControl):
		return "has a control character" // RabbitMQ strips line ends from a name in some requests, and not in others.
	default:
		return ""
	}
}

func subjectProblem(text string) string {
	switch {
	case text == "":
		return "is empty"
	case strings.ContainsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
		return "has white space or a control character"
	}
	for token := range strings.SplitSeq(text, ".") {
		switch {
		case token == "":
			return "has an empty token"
		case isWildcard(token):
			return "has a wildcard"
		}
	}
	return ""
}

func isWildcard(token string) bool { return token == "*" || token == ">" }
