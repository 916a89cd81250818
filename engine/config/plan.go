package config

import (
	"slices"
	"time"

	"wasmrouter/engine/expr"
)

// Plan is a routes file with every default filled in, every path made absolute
// and every name resolved. Its lists are in the order of the file.
type Plan struct {
	// Path is the file as the user named it.
	Path    string
	Brokers []*Broker
	Guests  []*Guest
	Routes  []*Route
	// Requests are the [requests.NAME] tables. Each has a Request, and none is among Routes.
	Requests []*Route
	// Store has no Broker if the file has only requests and no [store].
	Store Store
	// Listen is the address of the HTTP server, or empty for none.
	Listen string

	file *document
}

// These defaults are also needed outside this package.
const (
	DefaultGuestTimeout       = 100 * time.Millisecond
	DefaultGuestMemory  int64 = 64 << 20
	DefaultAttempts           = 5
	DefaultAckWait            = 30 * time.Second
)

// Kind is a kind of broker.
type Kind string

// The kinds of broker.
const (
	NATS   Kind = "NATS"
	Rabbit Kind = "RabbitMQ"
)

// Broker is one server or cluster.
type Broker struct {
	Name string
	Kind Kind
	// URLs hold no credentials, so they are safe to print. Those written in a
	// URL are moved to User, Password and Token.
	URLs          []string
	ManagementURL string
	// ManagementUser and ManagementPassword are set only if management_url has its own.
	ManagementUser     string
	ManagementPassword Secret

	User         string
	Password     Secret
	Token        Secret
	PasswordFile string
	TokenFile    string
	CredsFile    string
	NKeyFile     string
	// TLS is nil for a plaintext connection.
	TLS *TLS

	// Domain and APIPrefix say where JetStream's API is. At most one is set. APIPrefix has no final dot.
	Domain    string
	APIPrefix string
	// InboxPrefix begins the subjects on which the router gets replies. It has no final dot, and is empty for _INBOX.
	InboxPrefix string

	// Embedded is set for a server that `router run` starts. URLs then holds its address.
	Embedded *Embedded

	// Streams, Queues and Exchanges are what `create = true` asks for on this broker.
	// Route.Fingerprint covers the ones that the route uses.
	Streams   []Stream   `fingerprint:"-"`
	Queues    []Queue    `fingerprint:"-"`
	Exchanges []Exchange `fingerprint:"-"`
}

// TLS names PEM files. All may be empty.
type TLS struct {
	CA, Cert, Key string
	// HandshakeFirst is for a NATS server that expects the TLS handshake before it sends INFO.
	HandshakeFirst bool
}

// Embedded is a NATS server inside the router.
type Embedded struct {
	Dir  string
	Host string
	Port int
}

// Stream is a stream to create. No two of its subjects overlap.
type Stream struct {
	// Key is the key path of the first `from` or output that asks for it.
	Key      string
	Name     string
	Subjects []string
	// MaxAge, MaxBytes and Replicas are 0 if the file does not set them.
	MaxAge   time.Duration
	MaxBytes int64
	Replicas int
}

// Queue is a quorum queue to create.
type Queue struct {
	Key      string
	Name     string
	Bindings []Binding
}

// Binding ties a queue to an exchange.
type Binding struct{ Exchange, RoutingKey string }

// Exchange is an exchange to create.
type Exchange struct {
	Key  string
	Name string
	// Type is topic, direct, fanout or headers.
	Type string
}

// Store is where parked messages and the router's own state live.
type Store struct {
	Broker *Broker
	Name   string
	// Replicas is 0 if the file leaves it to the router.
	Replicas int
	// MaxBytes is 0 if the file leaves it to the router.
	MaxBytes int64
}

// Guest is a Wasm module and its limits.
type Guest struct {
	Name string
	File string
	// Config is JSON.
	Config []byte
	// SHA256 is in lower-case hexadecimal, or empty if the module is not pinned.
	SHA256  string
	Timeout time.Duration
	Memory  int64
}

// Route is one source and its outputs.
type Route struct {
	Rules Rules
	From  Source
	// To has the same order as Rules.Outputs.
	To []Output
	// Transform, Classify and DeadLetterPolicy are nil if the route has none.
	Transform        *Guest
	Classify         *Guest
	DeadLetterPolicy *Guest
	// Request is set on a route that carries request/reply. Its From has either Queue or one of Subjects, with no Stream.
	// Its outputs have no Stream and no Require, and their Timeout is the request's.
	Request *Request
}

// Transforms returns the guests that the route, one of its outputs or its reply has as its transform.
func (r *Route) Transforms() []*Guest {
	guests := []*Guest{r.Transform}
	for _, to := range r.To {
		guests = append(guests, to.Transform)
	}
	if r.Request != nil {
		guests = append(guests, r.Request.ReplyTransform)
	}
	return slices.DeleteFunc(guests, func(g *Guest) bool { return g == nil })
}

// Guests returns each guest of the route once.
func (r *Route) Guests() (guests []*Guest) {
	for _, g := range append([]*Guest{r.Classify, r.DeadLetterPolicy}, r.Transforms()...) {
		if g != nil && !slices.Contains(guests, g) {
			guests = append(guests, g)
		}
	}
	return guests
}

// Start is where a new consumer begins.
type Start string

// The values of `start`.
const (
	StartUnset Start = "" // as StartAll, but the user has not said so
	StartAll   Start = "all"
	StartNew   Start = "new"
)

// Source is a route's `from`.
type Source struct {
	// Key is the key path, such as routes.orders.from.
	Key    string
	Broker *Broker

	Stream   string
	Subjects []string
	// Consumer is the existing durable to bind to, or empty if the router owns one.
	Consumer string
	Start    Start
	// AckWait is 0 if the file does not set it.
	AckWait time.Duration
	// DeadLettersOf is the consumer whose dead letters are the source, if set.
	DeadLettersOf string

	Queue string
	// DeliveryLimit is 0 if the file does not set it.
	DeliveryLimit int
	// DeadLetters means that Queue is a dead-letter queue.
	DeadLetters bool
}

// Level is the durability that a confirm from a destination proves. No level
// claims that the broker called fsync.
type Level string

// The levels, weakest first.
const (
	Accepted   Level = "accepted"
	Stored     Level = "stored"
	Replicated Level = "replicated"
)

// AtLeast reports whether l is as strong as want. Every level satisfies the empty one.
func (l Level) AtLeast(want Level) bool {
	return l == want || l == Replicated || want == "" || want == Accepted
}

// Output is one entry of a route's `to`.
type Output struct {
	// Key is the key path, such as routes.orders.to.review.
	Key    string
	Broker *Broker
	// Address is the subject on NATS. On RabbitMQ it is the routing key, or the
	// queue where Exchange is empty.
	Address expr.Template
	// Stream, if set, is the stream that must store the messages of a NATS output.
	Stream string
	// Exchange is the name of the exchange, or the text of ExchangeTemplate if that is not fixed.
	Exchange         string
	ExchangeTemplate expr.Template
	// Transform is nil if the output has none.
	Transform *Guest
	// Require is empty if the file does not set it.
	Require Level
	Timeout time.Duration
}
