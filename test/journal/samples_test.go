package journal

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/attempts"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/engine/operation"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

const (
	identity      = "0102030405060708090a0b0c0d0e0f10"
	ordersKey     = "route.6f7264657273"
	parkedSubject = "$ROUTER.test.parked.orders.unroutable"
)

var d = &broker.Delivery{Identity: message.Identity{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}, ProgressKey: message.Identity{0xaa}}

func at(hour int) time.Time { return time.Date(2026, 3, 1, hour, 0, 0, 0, time.UTC) }

// sample reads a stored value from the testdata of the package of engine/ that has its format.
func (s *server) sample(pkg, name string) []byte {
	data, err := os.ReadFile("../../engine/" + pkg + "/testdata/v1/" + name)
	must(s.T, err)
	return data
}

// storeRaw stores data as another release would have. It returns a check that nothing has touched it.
func (s *server) storeRaw(subject string, data []byte) (untouched func()) {
	ack, err := s.js.Publish(s.Context(), subject, data)
	must(s.T, err)
	return func() {
		s.Helper()
		stream, err := s.js.Stream(s.Context(), ack.Stream)
		must(s.T, err)
		_, err = stream.GetMsg(s.Context(), ack.Sequence)
		must(s.T, err)
		last, err := stream.GetLastMsgForSubject(s.Context(), subject)
		must(s.T, err)
		expectEqual(s, "the revision of "+subject, last.Sequence, ack.Sequence)
	}
}

func (s *server) parkingStore() *parking.Store {
	log := s.store()
	must(s.T, log.Prepare(s.Context()))
	return &parking.Store{Log: log, Now: time.Now}
}

// attemptStore also returns the subject of the entry for delivery.
func (s *server) attemptStore() (attempts.Store, string) {
	attemptStore := attempts.Store{Bucket: s.store().Attempts(), Route: "orders"}
	expectEqual(s, "the write that makes the stream", attempts.Store{Bucket: s.store().Attempts(), Route: "other"}.Schedule(s.Context(), d, broker.Progress{Attempts: 1}, 0).Outcome, broker.Confirmed)
	return attemptStore, "$ROUTER.test.attempts.orders.aa" + strings.Repeat("00", 15)
}

func everyHeader() message.Headers {
	var all []message.Header
	for _, v := range []message.Value{
		message.Text("café"), message.Bytes([]byte{0, 0xff}), message.Null(), message.Bool(true),
		message.Integer(int8(-8)), message.Integer(int16(-300)), message.Integer(int32(-70000)), message.Integer(int64(1<<53 + 1)),
		message.Integer(uint8(255)), message.Integer(uint16(65535)), message.Integer(uint32(1<<32 - 1)),
		message.Float32(1.5), message.Float64(-0.25), message.Decimal(5, 2), message.Timestamp(at(11).Unix()),
		message.Array(message.Text("a"), message.Integer(int8(1))), message.Table(message.Header{Name: "k", Value: message.Text("v")}),
	} {
		all = append(all, message.Header{Name: v.Kind().String(), Value: v})
	}
	return message.Sorted(append(all, message.Header{Name: "raw", Value: message.Text("\xff")}))
}

func TestAVersion1RecordOpens(t *testing.T) {
	s := newServer(t)
	parked := s.parkingStore()
	s.storeRaw(parkedSubject, s.sample("parking", "parked.record"))
	r, err := parked.Get(t.Context(), 1)
	must(t, err)
	expectEqual(s, "the summary", r.Summary, parking.Summary{
		Version: 1, ID: 1, Route: "orders", Reason: message.Unroutable, Detail: "no queue is bound", Output: "billing",
		Subject: "注文.new", MessageID: "m-1", Attempts: 3, ParkedAt: at(12).Add(5), BodySize: 7,
	})
	expectEqual(s, "the message", *r.Message, message.Message{
		ID: "m-1", Subject: "注文.new", Origin: "ORDERS", Route: "intake", Hops: 2, Headers: everyHeader(), Body: []byte("\x00\xff\r\n{\n\x80"),
		Properties: message.Properties{
			ContentType: "application/octet-stream", ContentEncoding: "identity", CorrelationID: "c-1", ReplyTo: "replies",
			Expiration: "60000", Type: "order", AppID: "shop", Priority: 5, Timestamp: at(11),
		},
	})
	expectEqual(s, "the details", r.Details, parking.Details{
		Sequence: 9, Identity: identity, Confirmed: []string{"audit"}, Guests: map[string]string{"classify": strings.Repeat("ab", 32)}, Message: r.Message,
		Evidence: map[string]broker.Evidence{
			"audit":   {Outcome: broker.Confirmed, Sent: broker.WasSent, Level: config.Stored, Stream: "AUDIT", Sequence: 4, Duplicate: true, Took: 1000},
			"billing": {Outcome: broker.Rejected, Sent: broker.WasSent, Partial: true, Cause: broker.NoRoute, Detail: "returned", Took: 2000},
		},
	})
}

func TestAVersion1RecordInAnObjectOpens(t *testing.T) {
	s := newServer(t)
	parked, data := s.parkingStore(), s.sample("parking", "object.record")
	objects, err := s.js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "test_bodies"})
	must(t, err)
	_, err = objects.PutBytes(t.Context(), "SAMPLE", data)
	must(t, err)
	body := make([]byte, 2048)
	for i := range body {
		body[i] = byte(i)
	}
	// The message has the first line, or nothing.
	for _, head := range [][]byte{data[:bytes.IndexByte(data, '\n')+1], nil} {
		ack, err := s.js.PublishMsg(t.Context(), &natsgo.Msg{
			Subject: "$ROUTER.test.parked.orders.too_large", Data: head, Header: natsgo.Header{"Router-Object": {"SAMPLE"}},
		})
		must(t, err)
		r, err := parked.Get(t.Context(), ack.Sequence)
		must(t, err)
		expectEqual(s, "the summary", r.Summary, parking.Summary{
			Version: 1, ID: ack.Sequence, Route: "orders", Reason: message.TooLarge, Detail: "over the limit",
			Subject: "scan", MessageID: "m-2", Attempts: 1, ParkedAt: at(12), BodySize: len(body),
		})
		expectEqual(s, "the details", r.Details, parking.Details{Identity: identity, Message: &message.Message{ID: "m-2", Subject: "scan", Body: body}})
	}
}

func TestAVersion1EntryOfAttemptsOpens(t *testing.T) {
	s := newServer(t)
	attemptStore, subject := s.attemptStore()
	s.storeRaw(subject, s.sample("attempts", "attempts.json"))
	got, err := attemptStore.Load(t.Context(), d)
	must(t, err)
	expectEqual(s, "the progress", got, broker.Progress{Attempts: 2, Confirmed: []string{"audit"}})
}

func TestAVersion1JournalOpens(t *testing.T) {
	s := newServer(t)
	dan := s.process("dan")
	dan.begin("makes-the-bucket")
	s.storeRaw("$KV.test_journal.op.sample", s.sample("operation", "operation.json"))
	s.storeRaw("$KV.test_journal."+ordersKey, s.sample("operation", "route.json"))
	got, err := dan.Get(t.Context(), "sample")
	must(t, err)
	expectEqual(s, "the operation", got, operation.Operation{
		Version: 1, ID: "sample", Verb: operation.Redrive, Arguments: "--route orders", Routes: []string{"orders"}, Total: 100,
		Selection: parking.Selection{
			Kind: store.Kind{Route: "orders", Reason: message.Unroutable}, Since: at(11), Until: at(12), IDs: []uint64{3, 5},
			Where: `subject == "a"`, Span: &store.Span{After: 2, Through: 90, Created: at(10)},
		},
		State: operation.Started, Progress: operation.Progress{Done: 45, Parked: 4, Dropped: 3, Cursor: 60}, Token: 2,
		Owner: "bob", StartedBy: "ann", StartedAt: at(12), UpdatedAt: at(13), CancelledBy: "cat",
	})
	// Only the route's entry leads from the route to that operation.
	dan.begin("next", "orders")
	dan.expectEntry("sample", operation.Cancelled, 45, "bob")
}
