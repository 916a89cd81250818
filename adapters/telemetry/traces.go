package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"
)

const (
	// defaultFlushTimeout is how long a process waits at its end for the receiver to take the last spans.
	defaultFlushTimeout = 5 * time.Second
	// warningInterval is the least time between two log lines about the receiver.
	warningInterval = time.Minute
)

// Traces exports the spans of one process over OTLP/HTTP. It implements route.Tracing.
type Traces struct {
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer
	log      *slog.Logger
	// ended counts the spans that were offered to the SDK's queue, which drops what it has no room for.
	ended    atomic.Uint64
	exporter *countingExporter
}

// TracesWanted reports whether the OTEL_* variables ask for traces. It fails if they ask for what the router does not have.
// The SDK reads all the other variables.
func TracesWanted() (bool, error) {
	_, disabled := firstVariable("OTEL_SDK_DISABLED")
	_, exporter := firstVariable("OTEL_TRACES_EXPORTER")
	endpointName, endpoint := firstVariable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
	protocolName, protocol := firstVariable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
	const turnOff = "or set OTEL_TRACES_EXPORTER=none for no traces"
	switch {
	case strings.EqualFold(disabled, "true"), strings.EqualFold(exporter, "none"), exporter == "" && endpoint == "":
		return false, nil
	case exporter != "" && !strings.EqualFold(exporter, "otlp"):
		return false, fmt.Errorf("OTEL_TRACES_EXPORTER is %q: use otlp, or none for no traces", exporter)
	case protocol != "" && protocol != "http/protobuf" && protocol != "http/json":
		return false, fmt.Errorf("%s is %q: use http/protobuf or http/json with the receiver's HTTP port, usually 4318, %s", protocolName, protocol, turnOff)
	case endpoint != "" && !isHTTPURL(endpoint):
		// The SDK would send to localhost instead. The value is not shown, since it may hold a password.
		return false, fmt.Errorf("%s is not an http:// or https:// URL: give one such as http://collector:4318, %s", endpointName, turnOff)
	}
	return true, nil
}

// firstVariable returns the first of the variables that is not empty.
func firstVariable(names ...string) (name, value string) {
	for _, name := range names {
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			return name, value
		}
	}
	return "", ""
}

func isHTTPURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

// StartTraces connects to nothing until there is a span to export. A process may call it once, since the SDK's log is global.
func StartTraces(ctx context.Context, command, version string, log *slog.Logger) (*Traces, error) {
	otel.SetLogger(logr.FromSlogHandler(settingsLog{log}))
	warnings := &rate.Sometimes{Interval: warningInterval}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		warnings.Do(func() { log.Warn("tracing failed", "error", err) })
	}))
	service, err := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithHost(),
		resource.WithAttributes(semconv.ServiceName("router"), semconv.ServiceVersion(version), attribute.String("router.command", command)),
		resource.WithFromEnv())
	if err != nil && !errors.Is(err, resource.ErrPartialResource) { // the provider logs a pair that it cannot read
		return nil, fmt.Errorf("describing this process for traces: %w", err)
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, fmt.Errorf("starting the OTLP exporter: %w", err)
	}
	t := &Traces{log: log, exporter: &countingExporter{SpanExporter: exporter}}
	t.provider = sdktrace.NewTracerProvider(sdktrace.WithBatcher(t.exporter), sdktrace.WithResource(service), sdktrace.WithIDGenerator(idGenerator{}))
	t.tracer = t.provider.Tracer("router", trace.WithInstrumentationVersion(version), trace.WithSchemaURL(semconv.SchemaURL))
	return t, nil
}

// Close exports the spans that wait, for at most flushTimeout, and says how many of the process's spans the receiver did not get.
func (t *Traces) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout())
	defer cancel()
	err := cmp.Or(t.provider.Shutdown(ctx), errors.New("the queue was full, or the receiver failed"))
	if ended, exported := t.ended.Load(), t.exporter.exported.Load(); exported < ended {
		t.log.Warn("spans dropped", "spans", ended-exported, "of", ended, "error", err)
	}
}

// flushTimeout is the timeout of one export, if the user has set that.
func flushTimeout() time.Duration {
	_, value := firstVariable("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "OTEL_EXPORTER_OTLP_TIMEOUT")
	if timeout, err := time.ParseDuration(value + "ms"); err == nil && timeout > 0 {
		return timeout
	}
	return defaultFlushTimeout
}

func (t *Traces) end(span trace.Span, at time.Time) {
	if span.SpanContext().IsSampled() {
		t.ended.Add(1)
	}
	span.End(trace.WithTimestamp(at))
}

// countingExporter counts the spans that the receiver took.
type countingExporter struct {
	sdktrace.SpanExporter
	exported atomic.Uint64
}

func (e *countingExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	err := e.SpanExporter.ExportSpans(ctx, spans)
	if err == nil {
		e.exported.Add(uint64(len(spans)))
	}
	return err
}

// settingsLog passes on the SDK's complaints about its variables. It leaves out their values, since a header may be a secret.
type settingsLog struct{ log *slog.Logger }

func (settingsLog) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelError }
func (s settingsLog) WithAttrs([]slog.Attr) slog.Handler             { return s }
func (s settingsLog) WithGroup(string) slog.Handler                  { return s }

func (s settingsLog) Handle(ctx context.Context, r slog.Record) error {
	s.log.WarnContext(ctx, "an OTEL_* variable is not valid", "step", r.Message)
	return nil
}
