package traces

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"

	"wasmrouter/test/rig"
)

const (
	secret        = "s3cret"
	body          = `{"key":"` + secret + `"}`
	producerTrace = "0af7651916cd43dd8448eb211c80319c"
	producerSpan  = "b7ad6b7169203331"
	sampled       = "00-" + producerTrace + "-" + producerSpan + "-01"
	unsampled     = "00-11111111111111111111111111111111-" + producerSpan + "-00"
)

func publish(t *testing.T, r *rig.Rig, id string, header nats.Header) {
	t.Helper()
	_, err := r.JetStream().PublishMsg(t.Context(), &nats.Msg{Subject: "in.new", Header: header, Data: []byte(body)}, jetstream.WithMsgID(id))
	rig.Must(t, err)
}

// take removes n messages from a queue, and returns their headers by id.
func take(t *testing.T, r *rig.Rig, queue string, n int) map[string]amqp.Table {
	t.Helper()
	r.WaitForQueue(queue, n)
	channel, all := r.Channel(), map[string]amqp.Table{}
	for range n {
		d, _, err := channel.Get(queue, true)
		rig.Must(t, err)
		all[d.MessageId] = d.Headers
	}
	return all
}

func stored(t *testing.T, r *rig.Rig, stream string, sequence int) nats.Header {
	t.Helper()
	r.WaitForStream(stream, sequence)
	m, err := r.Stream(stream).GetMsg(t.Context(), uint64(sequence))
	rig.Must(t, err)
	return m.Header
}

func TestOneTraceThroughRetryParkingAndCommands(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	spans := startReceiver(t, r)
	r.Env = append(r.Env, "OTEL_SERVICE_NAME=bridge")
	r.Routes(rig.Brokers + rig.Route("main", rig.FromStream, `{ broker = "rabbit", exchange = "amq.topic", key = "{body.key}", hold = "output", timeout = "2m" }`,
		`retry = { attempts = 2, delays = ["100ms"] }`))
	r.CreateQueue("out")
	r.Bind("out", "amq.topic", "other")
	router := r.Start("main")
	publish(t, r, "traced", nats.Header{"Traceparent": {sampled}, "tracestate": {"a=b"}, "Card": {secret}})
	publish(t, r, "plain", nil)
	publish(t, r, "malformed", nats.Header{"traceparent": {"00-" + secret}})
	publish(t, r, "unsampled", nats.Header{"traceparent": {unsampled}})
	parked := r.WaitForParked(4)
	spans.waitFor(3 * 4)
	router.Stop()

	// From here on, only the end of a command exports its spans.
	r.Env = append(r.Env, "OTEL_BSP_SCHEDULE_DELAY=3600000")
	r.Bind("out", "amq.topic", secret)
	r.Output("redrive", "--route", "main", "--dry-run")
	r.Write("edited.json", []byte(`{"key":"other"}`))
	plain := parked[slices.IndexFunc(parked, func(p rig.Parked) bool { return p.MessageID == "plain" })]
	r.Output("parked", "edit", strconv.FormatUint(plain.ID, 10), "--body-file", "edited.json")
	r.Output("redrive", "--route", "main")
	got := take(t, r, "out", 4)
	rig.Equal(t, "an unsampled traceparent", got["unsampled"]["traceparent"], any(unsampled))
	rig.Equal(t, "tracestate, and a second spelling", []any{got["traced"]["tracestate"], got["traced"]["traceparent"]}, []any{"a=b", nil})
	send, process := spans.named(got["traced"]["Traceparent"])
	rig.Equal(t, "the trace, parent and state", []string{send.trace, process.parent, process.GetTraceState()}, []string{producerTrace, producerSpan, "a=b"})
	rig.Equal(t, "the kinds", []otlp.Span_SpanKind{process.GetKind(), send.GetKind()}, []otlp.Span_SpanKind{otlp.Span_SPAN_KIND_CONSUMER, otlp.Span_SPAN_KIND_PRODUCER})
	rig.Contains(t, fmt.Sprint(process.attributes), "service.name:bridge", "messaging.system:nats", "messaging.destination.name:IN", "router.redriven:true")
	rig.Contains(t, fmt.Sprint(send.attributes), "messaging.system.name:rabbitmq", "messaging.operation.type:send", "messaging.destination.template:amq.topic:{body.key}")

	r.Output("replay", "main", "--from-seq", "1", "--to-seq", "4")
	r.WaitForQueue("out", 4)
	r.CreateQueue("moved")
	r.Output("move", "--from", "${NATS_URL}", "--from-stream", "IN", "--to", "${AMQP_URL}", "--to-queue", "moved")
	const sendName = " send amq.topic:{body.key} "
	for id, c := range map[string]struct{ header, command string }{
		"traced": {"Traceparent", "redrive"}, "plain": {"traceparent", "parked edit"}, "malformed": {"traceparent", "redrive"},
	} {
		send, _ := spans.named(got[id][c.header])
		rig.Equal(t, "the trace of "+id, spans.story(send.trace), []string{
			"run: process IN retried unroutable", "run:" + sendName + "rejected unroutable",
			"run: process IN parked unroutable", "run:" + sendName + "rejected unroutable",
			c.command + ": process IN delivered", c.command + ":" + sendName + "confirmed",
			"replay: process IN delivered", "replay:" + sendName + "confirmed",
			"move: process IN delivered", "move: send moved confirmed",
		})
	}
	rig.Equal(t, "all spans", len(spans.all()), 3*10)
	spans.checkSpans()
}

func TestHeadersOfEachOutput(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	spans := startReceiver(t, r)
	r.Routes(rig.Brokers + rig.Route("main", rig.FromQueue, rig.With(rig.ToQueue, `timeout = "2m"`),
		`to.stream = `+rig.ToStream,
		`to.removed = { broker = "rabbit", queue = "removed", create = true, timeout = "2m", remove = ["headers.traceparent"] }`,
		`to.set = { broker = "rabbit", queue = "set", create = true, timeout = "2m", headers = { traceparent = "mine" } }`))
	r.Start("main")
	r.PublishAMQP("", "in", amqp.Publishing{MessageId: "bytes", Headers: amqp.Table{"traceparent": []byte(sampled)}, Body: []byte(body)})
	onNATS, _ := spans.named(stored(t, r, "OUT", 1).Get("traceparent"))
	r.PublishAMQP("", "in", amqp.Publishing{MessageId: "plain", Body: []byte(body)})
	asBytes, _ := take(t, r, "out", 2)["bytes"]["traceparent"].([]byte)
	onRabbit, _ := spans.named(string(asBytes))
	rig.Equal(t, "the outputs' spans", []string{onNATS.attributes["router.output"], onRabbit.attributes["router.output"], onRabbit.trace, onRabbit.parent},
		[]string{"stream", "out", producerTrace, onNATS.parent})
	for queue, want := range map[string]any{"removed": nil, "set": "mine"} {
		for id, headers := range take(t, r, queue, 2) {
			rig.Equal(t, id+" in "+queue, headers["traceparent"], want)
		}
	}
	spans.waitFor(2 * 5)
	spans.checkSpans()
}

// A route that reads the queue knows a second copy by its content, so that must not change. Every part has a span, however many there are.
func TestASecondDeliveryHasTheSameHeaders(t *testing.T) {
	t.Parallel()
	const parts = 20
	r := rig.New(t)
	spans := startReceiver(t, r)
	r.CreateStream("IN", "in.>")
	r.PublishNATS("in.new", []rig.Message{{ID: "order", Body: []byte(`{"lines":[` + strings.Repeat("1,", parts-1) + `1]}`)}})
	var copies []map[string]bool
	for _, consumer := range []string{"first", "second"} {
		r.PutConsumer("IN", jetstream.ConsumerConfig{Durable: consumer, AckPolicy: jetstream.AckExplicitPolicy, AckWait: rig.Patience})
		r.Routes(rig.Brokers + rig.Route("main", `{ broker = "nats", stream = "IN", consumer = "`+consumer+`" }`, rig.With(rig.ToQueue, `timeout = "2m"`), `split = "body.lines"`))
		router := r.Start("main")
		sent := map[string]bool{}
		for _, headers := range take(t, r, "out", parts) {
			send, _ := spans.named(headers["traceparent"])
			sent[send.traceparent()] = true
		}
		router.Stop()
		copies = append(copies, sent)
	}
	rig.Equal(t, "different traceparents", len(copies[0]), parts)
	rig.Equal(t, "the second copies' traceparents", copies[1], copies[0])
}

// The sizes cross the limit in steps that are smaller than a traceparent.
func TestWhatFitsUntracedFitsTraced(t *testing.T) {
	t.Parallel()
	const count, step = 20, 30
	var delivered []int
	for _, exporter := range []string{"none", "otlp"} {
		r := rig.New(t)
		spans := startReceiver(t, r)
		r.Env = append(r.Env, "OTEL_TRACES_EXPORTER="+exporter)
		r.PutStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxMsgSize: count * step})
		r.Routes(rig.Brokers + rig.Route("main", rig.FromStream, `{ broker = "nats", stream = "OUT", subject = "out.{subject}", timeout = "2m" }`, "ordered = true"))
		router := r.Start("main")
		var sent []rig.Message
		for i := range count {
			sent = append(sent, rig.Message{ID: fmt.Sprintf("m%02d", i), Body: make([]byte, i*step)})
		}
		r.PublishNATS("in.new", sent)
		rig.Eventually(t, func() error {
			if settled := len(r.Parked()) + r.StreamLength("OUT"); settled < count {
				return fmt.Errorf("%d of %d messages are settled", settled, count)
			}
			return nil
		})
		router.Stop()
		arrived := r.ReadStream("OUT")
		for i, m := range arrived {
			rig.Equal(t, "the order", m.ID, sent[i].ID)
		}
		delivered = append(delivered, len(arrived))
		rig.Equal(t, "whether the smallest has a traceparent", stored(t, r, "OUT", 1).Get("traceparent") != "", exporter == "otlp")
		rig.Equal(t, "the largest one's traceparent", stored(t, r, "OUT", len(arrived)).Get("traceparent"), "")
		rig.Equal(t, "whether there are spans", len(spans.all()) > 0, exporter == "otlp")
	}
	rig.Equal(t, "messages that fit with traces", delivered[1], delivered[0])
}

func TestRequests(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	spans := startReceiver(t, r)
	r.Routes(rig.Brokers + `[requests.price]
		from = { broker = "nats", subject = "price" }
		to.server = { broker = "nats", subject = "server.{body.key}" }
		timeout = "1m"`)
	conn := r.JetStream().Conn()
	server, err := conn.Subscribe("server."+secret, func(m *nats.Msg) { _ = m.Respond([]byte(m.Header.Get("traceparent"))) })
	rig.Must(t, err)
	rig.Must(t, conn.Flush())
	r.Start("price")
	ask := func(header nats.Header) (string, error) {
		answer, err := conn.RequestMsg(&nats.Msg{Subject: "price", Header: header, Data: []byte(body)}, rig.Patience)
		if err != nil {
			return "", err
		}
		return string(answer.Data), nil
	}
	seen, err := ask(nats.Header{"traceparent": {sampled}})
	rig.Must(t, err)
	_, process := spans.named(seen)
	rig.Equal(t, "the caller's span", process.parent, producerSpan)

	// The headers grow until they leave no room for a traceparent. That request must still be answered.
	for size := 64_900; seen != ""; size += 30 {
		seen, err = ask(nats.Header{"Pad": {strings.Repeat("x", size)}})
		rig.Must(t, err)
	}

	rig.Must(t, server.Unsubscribe())
	_, _ = ask(nats.Header{"traceparent": {sampled}}) // its spans say how it failed
	rig.Eventually(t, func() error {
		want := []string{
			"run: process price answered", "run: send server.{body.key} answered",
			"run: process price no_responder no_responder", "run: send server.{body.key} no_responder no_responder",
		}
		if story := spans.story(producerTrace); !slices.Equal(story, want) {
			return fmt.Errorf("the trace is %q", story)
		}
		return nil
	})
	spans.checkSpans()
}

func TestAReceiverThatNeverAnswers(t *testing.T) {
	t.Parallel()
	stuck := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	t.Cleanup(stuck.Close)
	r := rig.New(t)
	r.Env = append(r.Env, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+stuck.URL, "OTEL_EXPORTER_OTLP_HEADERS=key="+secret+"%zz",
		"OTEL_BSP_MAX_QUEUE_SIZE=8", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=4", "OTEL_BSP_EXPORT_TIMEOUT=100", "OTEL_EXPORTER_OTLP_TIMEOUT=200")
	r.Routes(rig.Brokers + rig.Route("main", rig.FromStream, rig.ToStream))
	began := time.Now()
	router := r.Start("main")
	sent := rig.Messages("m", 500, 64)
	r.PublishNATS("in.new", sent)
	r.WaitForStream("OUT", len(sent))
	router.WaitForLog("tracing failed")
	router.Stop()
	rig.ExactlyOnce(t, sent, r.ReadStream("OUT"))
	log := router.Log()
	if warnings := rig.CountLog(log, "tracing failed"); warnings > 1+int(time.Since(began).Minutes()) {
		t.Errorf("%d warnings, want at most one a minute", warnings)
	}
	rig.Equal(t, "reports of dropped spans", rig.CountLog(log, "spans dropped"), 1)
	rig.Contains(t, log, "an OTEL_* variable is not valid")
	rig.Equal(t, "whether the log has the header", strings.Contains(log, secret), false)
}

func TestSettings(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	spans := startReceiver(t, r)
	r.Routes(rig.Brokers + rig.Route("main", rig.FromStream, rig.ToStream))
	r.CreateStream("IN", "in.>")
	publish(t, r, "traced", nats.Header{"traceparent": {sampled}})
	exporting := r.Env
	for setting, want := range map[string]string{
		"OTEL_EXPORTER_OTLP_PROTOCOL=grpc":             `OTEL_EXPORTER_OTLP_PROTOCOL is "grpc": use http/protobuf`,
		"OTEL_TRACES_EXPORTER=zipkin":                  `OTEL_TRACES_EXPORTER is "zipkin": use otlp`,
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=no-scheme": "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT is not an http:// or https:// URL",
	} {
		r.Env = slices.Concat(exporting, []string{setting})
		result := r.Command("check")
		rig.Equal(t, "the status with "+setting, result.Status, 2)
		rig.Contains(t, result.Stderr, want)
		r.Output("graph")
		rig.Contains(t, r.Command("redrive", "--all").String(), "traces are off", "nothing to redrive")
	}
	for i, setting := range []string{"OTEL_SDK_DISABLED=TRUE", "OTEL_EXPORTER_OTLP_ENDPOINT=", "OTEL_TRACES_SAMPLER=always_off"} {
		r.Env = slices.Concat(exporting, []string{setting})
		stream := "S" + strconv.Itoa(i)
		r.CreateStream(stream, stream)
		r.Output("move", "--from", "${NATS_URL}", "--from-stream", "IN", "--to", "${NATS_URL}", "--to-subject", stream)
		rig.Equal(t, "traceparent with "+setting, stored(t, r, stream, 1).Get("traceparent"), sampled)
	}
	rig.Equal(t, "spans", len(spans.all()), 0)
}
