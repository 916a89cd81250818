package request

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

const (
	brokers     = "brokers.n.url = 'nats://127.0.0.1:1'\nbrokers.r.url = 'amqp://127.0.0.1:2'\n[requests.price]\n"
	fromSubject = "from = { broker = 'n', subject = 'price.>' }\n"
	fromQueue   = "from = { broker = 'r', queue = 'price' }\n"
	toServer    = "to.server = { broker = 'r', queue = 'rpc' }\n"
)

var errDown = errors.New("the broker is down")

// fixture is a running route on ports in memory, and its Observer.
type fixture struct {
	*testing.T
	route *Route
	// drain ends the route's context. done is closed once Run has returned.
	drain context.CancelFunc
	done  chan struct{}

	mu sync.Mutex
	// handler is nil while nothing listens.
	handler broker.RequestHandler
	// onItsWay is passed to the handler during Stop.
	onItsWay         []broker.Request
	servers          []*server
	status           delivery.Status
	pending, dropped int
	outcomes         map[broker.RequestOutcome]int
	log              bytes.Buffer
}

func load(tb testing.TB, table string) *config.Route {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "routes.toml")
	if err := os.WriteFile(path, []byte(brokers+table), 0o600); err != nil {
		tb.Fatal(err)
	}
	plan, err := config.Load(path)
	if err != nil {
		tb.Fatal(err)
	}
	return plan.Requests[0]
}

// withRoute runs a test in fake time. setUp changes the fixture before its route starts.
func withRoute(t *testing.T, table string, test func(*fixture), setUp ...func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, done: make(chan struct{}), outcomes: map[broker.RequestOutcome]int{}}
		f.route = &Route{Config: load(t, table), Source: source{fixture: f}, Log: slog.New(slog.NewTextHandler(io.MultiWriter(&f.log, t.Output()), nil))}
		for range f.route.Config.To {
			s := &server{fixture: f}
			f.servers, f.route.Outputs = append(f.servers, s), append(f.route.Outputs, s)
		}
		for _, change := range setUp {
			change(f)
		}
		ctx, cancel := context.WithCancel(t.Context())
		f.drain = cancel
		go func() {
			defer close(f.done)
			f.route.Run(ctx, f)
		}()
		synctest.Wait()
		test(f)
		cancel()
		<-f.done
		equal(f, "requests that began and did not end", f.pending, 0)
	})
}

func equal[T any](f *fixture, what string, got, want T) {
	f.Helper()
	f.mu.Lock() // orders the test's reads before what the route writes once time has passed
	defer f.mu.Unlock()
	if !reflect.DeepEqual(got, want) {
		f.Fatalf("%s = %+v, want %+v", what, got, want)
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (f *fixture) locked(fn func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fn()
}

func (f *fixture) StatusChanged(s *delivery.Status)       { f.locked(func() { f.status = *s }) }
func (f *fixture) RequestBegan()                          { f.locked(func() { f.pending++ }) }
func (f *fixture) AnswerDropped()                         { f.locked(func() { f.dropped++ }) }
func (*fixture) GuestCalled(pipeline.Role, time.Duration) {}
func (*fixture) WantsOutcomes() bool                      { return false }
func (*fixture) Finished(*delivery.Outcome)               {}

func (f *fixture) RequestEnded(outcome broker.RequestOutcome, _ time.Duration) {
	f.locked(func() {
		f.pending--
		f.outcomes[outcome]++
	})
}

type counts = map[broker.RequestOutcome]int

func (f *fixture) expectOutcomes(want counts) {
	f.Helper()
	synctest.Wait()
	equal(f, "the outcomes", f.outcomes, want)
}

// source is both the broker.RequestSource and its Listener.
type source struct {
	broker.Endpoint
	*fixture
}

func (s source) Listen(_ context.Context, to broker.RequestHandler) (broker.Listener, error) {
	s.locked(func() { s.handler = to })
	return s, nil
}

func (s source) Stop(context.Context) {
	for _, request := range s.onItsWay {
		s.handler.Request(request)
	}
}

func (s source) Close(context.Context) { s.locked(func() { s.handler = nil }) }

// caller records how its request ended.
type caller struct {
	*fixture
	// refusal is what Answer returns.
	refusal *broker.RequestFailure
	// onAnswer runs before Answer returns.
	onAnswer func()
	// ends has the body of each answer, and "failed" for each failure.
	ends  []string
	reply *message.Message
}

func (c *caller) Answer(m *message.Message) *broker.RequestFailure {
	if c.refusal != nil {
		return c.refusal
	}
	c.locked(func() { c.ends, c.reply = append(c.ends, string(m.Body)), m })
	if c.onAnswer != nil {
		c.onAnswer()
	}
	return nil
}

func (c *caller) Fail(reply *message.Message) {
	c.locked(func() { c.ends, c.reply = append(c.ends, "failed"), reply })
}

// expect checks all that the caller has been told so far.
func (c *caller) expect(ends ...string) {
	c.Helper()
	synctest.Wait()
	equal(c.fixture, "what the caller got", c.ends, ends)
}

func requestOf(body string) *message.Message {
	return &message.Message{Subject: "price.eu", Body: []byte(body), Properties: message.Properties{CorrelationID: "1", ReplyTo: "caller"}}
}

func (f *fixture) call(body string) *caller { return f.send(broker.Request{Message: requestOf(body)}) }

// send returns once the route has done what it can with the request, even if the handler still blocks.
func (f *fixture) send(request broker.Request) *caller {
	c := &caller{fixture: f}
	request.Caller = c
	go f.handler.Request(request)
	synctest.Wait()
	return c
}

// server is both a broker.RequestOutput and its Asker.
type server struct {
	broker.Endpoint
	*fixture
	down bool
	// refusal is what Ask returns.
	refusal *broker.RequestFailure
	answers broker.AnswerHandler
	asked   []broker.Question
}

func (s *server) Open(_ context.Context, to broker.AnswerHandler) (broker.Asker, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		return nil, errDown
	}
	s.answers = to
	return s, nil
}

func (s *server) Ask(q broker.Question) *broker.RequestFailure {
	s.locked(func() { s.asked = append(s.asked, q) })
	return s.refusal
}

func (*server) Close() {}

func (s *server) idOf(request string) uint64 {
	s.Helper()
	i := slices.IndexFunc(s.asked, func(q broker.Question) bool { return string(q.Job.Message.Body) == request })
	if i < 0 {
		s.Fatalf("the server was not asked %.80q", request)
	}
	return s.asked[i].ID
}

func (s *server) answer(request, answer string) {
	s.Helper()
	s.answers.Answer(s.idOf(request), &message.Message{Body: []byte(answer)})
	synctest.Wait()
}

func (s *server) setDown(down bool) {
	s.locked(func() { s.down = down })
	if down {
		s.answers.Lost(errDown)
	}
	synctest.Wait()
}

// guest is a pipeline.Transformer. It waits for its context on a body that begins with "slow", and makes two of "two".
type guest struct{}

func (guest) Digest() string { return "" }

func (guest) Transform(ctx context.Context, m *message.Message) ([]pipeline.Transformed, error) {
	switch {
	case bytes.HasPrefix(m.Body, []byte("slow")):
		<-ctx.Done()
		return nil, ctx.Err()
	case string(m.Body) == "two":
		return []pipeline.Transformed{{KeepBody: true}, {KeepBody: true}}, nil
	case string(m.Body) == "none":
		return nil, nil
	}
	return []pipeline.Transformed{{Body: bytes.ToUpper(m.Body)}}, nil
}
