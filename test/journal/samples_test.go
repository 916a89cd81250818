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

func (b *bed) sample(name string) []byte {
	data, err := os.ReadFile("../../engine/parking/testdata/v1/" + name)
	must(b.T, err)
	return data
}

// plant stores data as another release would have. It returns a check that nothing has touched it.
func (b *bed) plant(subject string, data []byte) (untouched func()) {
	ack, err := b.js.Publish(b.Context(), subject, data)
	must(b.T, err)
	return func() {
		b.Helper()
		stream, err := b.js.Stream(b.Context(), ack.Stream)
		must(b.T, err)
		_, err = stream.GetMsg(b.Context(), ack.Sequence)
		must(b.T, err)
		last, err := stream.GetLastMsgForSubject(b.Context(), subject)
		must(b.T, err)
		same(b, "the revision of "+subject, last.Sequence, ack.Sequence)
	}
}

func (b *bed) lot() *parking.Store {
	store := b.store()
	must(b.T, store.Prepare(b.Context()))
	return &parking.Store{Log: store, Now: time.Now}
}

// ledger also returns the subject of the entry for delivery.
func (b *bed) ledger() (attempts.Store, string) {
	ledger := attempts.Store{Bucket: b.store().Attempts(), Route: "orders"}
	same(b, "the write that makes the stream", attempts.Store{Bucket: b.store().Attempts(), Route: "other"}.Schedule(b.Context(), d, broker.Progress{Attempts: 1}, 0).Outcome, broker.Confirmed)
	return ledger, "$ROUTER.test.attempts.orders.aa" + strings.Repeat("00", 15)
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
	b := newBed(t)
	lot := b.lot()
	b.plant(parkedSubject, b.sample("parked.record"))
	r, err := lot.Get(t.Context(), 1)
	must(t, err)
	same(b, "the summary", r.Summary, parking.Summary{
		Version: 1, ID: 1, Route: "orders", Reason: message.Unroutable, Detail: "no queue is bound", Output: "billing",
		Subject: "注文.new", MessageID: "m-1", Attempts: 3, ParkedAt: at(12).Add(5), BodySize: 7,
	})
	same(b, "the message", *r.Message, message.Message{
		ID: "m-1", Subject: "注文.new", Origin: "ORDERS", Route: "intake", Hops: 2, Headers: everyHeader(), Body: []byte("\x00\xff\r\n{\n\x80"),
		Properties: message.Properties{
			ContentType: "application/octet-stream", ContentEncoding: "identity", CorrelationID: "c-1", ReplyTo: "replies",
			Expiration: "60000", Type: "order", AppID: "shop", Priority: 5, Timestamp: at(11),
		},
	})
	same(b, "the particulars", r.Details, parking.Details{
		Sequence: 9, Identity: identity, Confirmed: []string{"audit"}, Guests: map[string]string{"classify": strings.Repeat("ab", 32)}, Message: r.Message,
		Evidence: map[string]broker.Evidence{
			"audit":   {Outcome: broker.Confirmed, Sent: broker.WasSent, Level: config.Stored, Stream: "AUDIT", Sequence: 4, Duplicate: true, Took: 1000},
			"billing": {Outcome: broker.Rejected, Sent: broker.WasSent, Partial: true, Cause: broker.NoRoute, Detail: "returned", Took: 2000},
		},
	})
}

func TestAVersion1RecordInAnObjectOpens(t *testing.T) {
	b := newBed(t)
	lot, data := b.lot(), b.sample("object.record")
	objects, err := b.js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "test_bodies"})
	must(t, err)
	_, err = objects.PutBytes(t.Context(), "SAMPLE", data)
	must(t, err)
	body := make([]byte, 2048)
	for i := range body {
		body[i] = byte(i)
	}
	// The message has the first line, or nothing.
	for _, head := range [][]byte{data[:bytes.IndexByte(data, '\n')+1], nil} {
		ack, err := b.js.PublishMsg(t.Context(), &natsgo.Msg{
			Subject: "$ROUTER.test.parked.orders.too_large", Data: head, Header: natsgo.Header{"Router-Object": {"SAMPLE"}},
		})
		must(t, err)
		r, err := lot.Get(t.Context(), ack.Sequence)
		must(t, err)
		same(b, "the summary", r.Summary, parking.Summary{
			Version: 1, ID: ack.Sequence, Route: "orders", Reason: message.TooLarge, Detail: "over the limit",
			Subject: "scan", MessageID: "m-2", Attempts: 1, ParkedAt: at(12), BodySize: len(body),
		})
		same(b, "the particulars", r.Details, parking.Details{Identity: identity, Message: &message.Message{ID: "m-2", Subject: "scan", Body: body}})
	}
}

func TestAVersion1EntryOfAttemptsOpens(t *testing.T) {
	b := newBed(t)
	ledger, subject := b.ledger()
	b.plant(subject, b.sample("attempts.json"))
	got, err := ledger.Load(t.Context(), d)
	must(t, err)
	same(b, "the progress", got, broker.Progress{Attempts: 2, Confirmed: []string{"audit"}})
}

func TestAVersion1JournalOpens(t *testing.T) {
	b := newBed(t)
	dan := b.process("dan")
	dan.begin("makes-the-bucket")
	b.plant("$KV.test_journal.op.sample", b.sample("operation.json"))
	b.plant("$KV.test_journal."+ordersKey, b.sample("route.json"))
	got, err := dan.Get(t.Context(), "sample")
	must(t, err)
	same(b, "the operation", got, operation.Operation{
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
	dan.reads("sample", operation.Cancelled, 45, "bob")
}
