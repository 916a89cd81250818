package telemetry

import (
	"cmp"
	"context"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/route"
)

var (
	consumerKind = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindConsumer)}
	producerKind = trace.WithSpanKind(trace.SpanKindProducer)
)

// routeTracer makes the spans of one route: "process" for each attempt at a message, and beneath it "send" for each publish.
type routeTracer struct {
	traces    *Traces
	isRequest bool
	process   spanShape
	outputs   []tracedOutput
}

type tracedOutput struct {
	spanShape
	scope string
	// kind is empty if the router leaves traceparent alone: the output is a file, or its edits set or remove the header.
	kind config.Kind
}

// Route implements route.Tracing.
func (t *Traces) Route(conf *config.Route) route.Tracer {
	r := &routeTracer{traces: t, isRequest: conf.Request != nil, process: processShape(conf)}
	for i, rule := range conf.Rules.Outputs {
		out := tracedOutput{spanShape: sendShape(conf, i), scope: conf.Rules.Scope("span", rule.Name)}
		if b := conf.To[i].Broker; b != nil && (rule.Edits == nil || !rule.Edits.EditsHeader(traceparent)) {
			out.kind = b.Kind
		}
		r.outputs = append(r.outputs, out)
	}
	return r
}

// attemptTrace implements broker.Trace.
type attemptTrace struct {
	route    *routeTracer
	delivery *broker.Delivery
	span     trace.Span
	// identity makes the span ids of the publishes.
	identity message.Identity
}

// Begin implements broker.Tracer.
func (r *routeTracer) Begin(d *broker.Delivery) broker.Trace {
	ctx := propagation.TraceContext{}.Extract(context.Background(), headerReader(d.Message.Headers))
	creation := trace.SpanContextFromContext(ctx)
	if !creation.IsValid() && !r.isRequest { // equal requests are separate calls
		ctx = context.WithValue(ctx, traceIDKey{}, derivedTraceID(d.Message))
	}
	_, span := r.traces.tracer.Start(ctx, r.process.name, consumerKind...)
	if !span.IsRecording() {
		return nil
	}
	if creation.IsValid() {
		span.AddLink(trace.Link{SpanContext: creation})
	}
	t := &attemptTrace{route: r, delivery: d, span: span, identity: d.Identity}
	if r.isRequest { // it has no identity, and is sent once
		id := span.SpanContext().SpanID()
		copy(t.identity[:], id[:])
	}
	return t
}

// Propagate implements broker.Trace. It leaves alone a traceparent that a guest or an operator has set or removed.
func (t *attemptTrace) Propagate(output int, part broker.PartKey, m *message.Message) *message.Message {
	out := &t.route.outputs[output]
	if out.kind == "" || !slices.EqualFunc(traceparents(m.Headers), traceparents(t.delivery.Message.Headers), sameHeader) {
		return m
	}
	publish := t.span.SpanContext().WithSpanID(publishSpanID(t.identity, out.scope, part))
	written := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(context.Background(), publish), written)
	traced := *m
	traced.Headers = withTraceparent(m.Headers, written[traceparent], out.kind)
	return &traced
}

// Finished implements route.Tracer.
func (r *routeTracer) Finished(o *delivery.Outcome) {
	t, ok := o.Trace.(*attemptTrace)
	if !ok {
		return
	}
	if t.span.IsRecording() {
		for i := range o.TracedSends {
			t.exportSend(&o.TracedSends[i], o)
		}
		t.end(o)
		return
	}
	// An ordered route has parked a message while it waited for its next attempt.
	if again, ok := r.Begin(t.delivery).(*attemptTrace); ok {
		again.end(o)
	}
}

func (t *attemptTrace) end(o *delivery.Outcome) {
	attributes := append(make([]attribute.KeyValue, 0, 16), t.route.process.attributes...)
	attributes = append(attributes, outcomeKey.String(cmp.Or(string(o.Request), o.Disposition.String())),
		semconv.MessagingMessageBodySizeKey.Int(len(o.Message.Body)))
	attributes = appendCount(attributes, sequenceKey, o.Sequence)
	attributes = appendCount(attributes, recordKey, o.RecordID)
	if o.Attempts > 0 {
		attributes = append(attributes, failuresKey.Int(o.Attempts))
	}
	if t.delivery.Redriven {
		attributes = append(attributes, redrivenKey.Bool(true))
	}
	t.span.SetAttributes(attributes...)
	if o.Failure != nil {
		markFailed(t.span, string(o.Failure.Reason))
	}
	t.route.traces.end(t.span, o.At)
}

// exportSend makes the span of a publish that has ended. Only one that a consumer may have seen gets the id
// from its traceparent, so that the refused publishes of earlier attempts do not share that id.
func (t *attemptTrace) exportSend(s *delivery.TracedSend, o *delivery.Outcome) {
	out, e := &t.route.outputs[s.Output], &s.Evidence
	ctx := trace.ContextWithSpan(context.Background(), t.span)
	if s.MayHaveArrived {
		ctx = context.WithValue(ctx, spanIDKey{}, publishSpanID(t.identity, out.scope, s.Part))
	}
	_, span := t.route.traces.tracer.Start(ctx, out.name, producerKind, trace.WithTimestamp(s.Began))
	attributes := append(make([]attribute.KeyValue, 0, 16), out.attributes...)
	attributes = append(attributes, outcomeKey.String(cmp.Or(string(o.Request), string(e.Outcome))), triesKey.Int(s.Tries), propagatedKey.Bool(s.Propagated))
	attributes = appendCount(attributes, sequenceKey, e.Sequence)
	if e.Duplicate {
		attributes = append(attributes, duplicateKey.Bool(true))
	}
	span.SetAttributes(attributes...)
	switch {
	case e.Cause != "":
		markFailed(span, string(e.Cause))
	case o.Request != "" && o.Request != broker.Answered:
		markFailed(span, string(o.Request))
	}
	t.route.traces.end(span, s.Ended)
}

// appendCount leaves out zero, which stands for none.
func appendCount(attributes []attribute.KeyValue, key attribute.Key, n uint64) []attribute.KeyValue {
	if n == 0 {
		return attributes
	}
	return append(attributes, key.Int64(int64(n))) // no stream counts that far
}

// markFailed takes one of a fixed set of words, since a failure's detail may quote the message.
func markFailed(span trace.Span, cause string) {
	span.SetAttributes(semconv.ErrorTypeKey.String(cause))
	span.SetStatus(codes.Error, cause)
}
