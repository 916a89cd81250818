package journal

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine"
	"wasmrouter/engine/parking"
)

const (
	identity      = "0102030405060708090a0b0c0d0e0f10"
	ordersKey     = "route.6f7264657273"
	parkedSubject = "$ROUTER.test.parked.orders.unroutable"
)

var delivery = &engine.Delivery{Identity: engine.Identity{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}, LedgerKey: engine.Identity{0xaa}}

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

func (b *bed) lot() *parking.Lot {
	store := b.store()
	must(b.T, store.Prepare(b.Context()))
	return &parking.Lot{Shelf: store, Now: time.Now}
}

// ledger also returns the subject of the entry for delivery.
func (b *bed) ledger() (parking.Ledger, string) {
	ledger := parking.Ledger{Notes: b.store()}
	same(b, "the write that makes the stream", ledger.Save(b.Context(), "other", delivery, engine.Progress{Attempts: 1}).Outcome, engine.Confirmed)
	return ledger, "$ROUTER.test.attempts.orders.aa" + strings.Repeat("00", 15)
}

func everyHeader() engine.Headers {
	var all []engine.Header
	for _, v := range []engine.Value{
		engine.Text("café"), engine.Bytes([]byte{0, 0xff}), engine.Null(), engine.Bool(true),
		engine.Integer(int8(-8)), engine.Integer(int16(-300)), engine.Integer(int32(-70000)), engine.Integer(int64(1<<53 + 1)),
		engine.Integer(uint8(255)), engine.Integer(uint16(65535)), engine.Integer(uint32(1<<32 - 1)),
		engine.Float32(1.5), engine.Float64(-0.25), engine.Decimal(5, 2), engine.Timestamp(at(11).Unix()),
		engine.Array(engine.Text("a"), engine.Integer(int8(1))), engine.Table(engine.Header{Name: "k", Value: engine.Text("v")}),
	} {
		all = append(all, engine.Header{Name: v.Kind().String(), Value: v})
	}
	return engine.Sorted(append(all, engine.Header{Name: "raw", Value: engine.Text("\xff")}))
}

func TestAVersion1RecordOpens(t *testing.T) {
	b := newBed(t)
	lot := b.lot()
	b.plant(parkedSubject, b.sample("parked.record"))
	r, err := lot.Get(t.Context(), 1)
	must(t, err)
	same(b, "the summary", r.Summary, parking.Summary{
		Version: 1, ID: 1, Route: "orders", Reason: engine.Unroutable, Detail: "no queue is bound", Output: "billing",
		Subject: "注文.new", MessageID: "m-1", Attempts: 3, ParkedAt: at(12).Add(5), BodySize: 7,
	})
	same(b, "the message", *r.Message, engine.Envelope{
		ID: "m-1", Subject: "注文.new", Origin: "ORDERS", Route: "intake", Hops: 2, Headers: everyHeader(), Body: []byte("\x00\xff\r\n{\n\x80"),
		Properties: engine.Properties{
			ContentType: "application/octet-stream", ContentEncoding: "identity", CorrelationID: "c-1", ReplyTo: "replies",
			Expiration: "60000", Type: "order", AppID: "shop", Priority: 5, Timestamp: at(11),
		},
	})
	same(b, "the particulars", r.Particulars, parking.Particulars{
		Sequence: 9, Identity: identity, Confirmed: []string{"audit"}, Guests: map[string]string{"classify": strings.Repeat("ab", 32)}, Message: r.Message,
		Evidence: map[string]engine.Evidence{
			"audit":   {Outcome: engine.Confirmed, Sent: engine.WasSent, Level: engine.Stored, Stream: "AUDIT", Sequence: 4, Duplicate: true, Took: 1000},
			"billing": {Outcome: engine.Rejected, Sent: engine.WasSent, Partial: true, Cause: engine.NoRoute, Detail: "returned", Took: 2000},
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
			Version: 1, ID: ack.Sequence, Route: "orders", Reason: engine.TooLarge, Detail: "over the limit",
			Subject: "scan", MessageID: "m-2", Attempts: 1, ParkedAt: at(12), BodySize: len(body),
		})
		same(b, "the particulars", r.Particulars, parking.Particulars{Identity: identity, Message: &engine.Envelope{ID: "m-2", Subject: "scan", Body: body}})
	}
}

func TestAVersion1EntryOfAttemptsOpens(t *testing.T) {
	b := newBed(t)
	ledger, subject := b.ledger()
	b.plant(subject, b.sample("attempts.json"))
	got, err := ledger.Load(t.Context(), "orders", delivery)
	must(t, err)
	same(b, "the progress", got, engine.Progress{Attempts: 2, Confirmed: []string{"audit"}})
}

func TestAVersion1JournalOpens(t *testing.T) {
	b := newBed(t)
	dan := b.process("dan")
	dan.begin("makes-the-bucket")
	b.plant("$KV.test_journal.op.sample", b.sample("operation.json"))
	b.plant("$KV.test_journal."+ordersKey, b.sample("route.json"))
	got, err := dan.Get(t.Context(), "sample")
	must(t, err)
	same(b, "the operation", got, parking.Operation{
		Version: 1, ID: "sample", Verb: parking.Redrive, Arguments: "--route orders", Routes: []string{"orders"}, Total: 100,
		Selection: parking.Selection{
			Kind: parking.Kind{Route: "orders", Reason: engine.Unroutable}, Since: at(11), Until: at(12), IDs: []uint64{3, 5},
			Where: `subject == "a"`, Span: &parking.Span{After: 2, Through: 90, Created: at(10)},
		},
		State: parking.Started, Progress: parking.Progress{Done: 45, Parked: 4, Dropped: 3, Cursor: 60}, Token: 2,
		Owner: "bob", StartedBy: "ann", StartedAt: at(12), UpdatedAt: at(13), CancelledBy: "cat",
	})
	// Only the route's entry leads from the route to that operation.
	dan.begin("next", "orders")
	dan.reads("sample", parking.Cancelled, 45, "bob")
}
