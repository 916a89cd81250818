package telemetry

import (
	"cmp"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"wasmrouter/engine/config"
)

// The router's own attributes.
const (
	routeKey      = attribute.Key("router.route")
	outputKey     = attribute.Key("router.output")
	outcomeKey    = attribute.Key("router.outcome")
	failuresKey   = attribute.Key("router.failures")
	recordKey     = attribute.Key("router.parked.id")
	redrivenKey   = attribute.Key("router.redriven")
	sequenceKey   = attribute.Key("router.sequence")
	triesKey      = attribute.Key("router.tries")
	duplicateKey  = attribute.Key("router.duplicate")
	propagatedKey = attribute.Key("router.propagated")
	// earlierSystemKey is the name that messaging.system.name had in earlier conventions, and that backends still look for.
	earlierSystemKey = attribute.Key("messaging.system")
)

// spanShape is what all spans of one source or output share. It comes from the routes file, and never from a message.
type spanShape struct {
	name       string
	attributes []attribute.KeyValue
}

// newShape takes a nil broker for a file at one end of a move.
func newShape(route, operation string, b *config.Broker, destination attribute.KeyValue, more ...attribute.KeyValue) spanShape {
	shape, system := spanShape{name: operation, attributes: more}, "file"
	if b != nil {
		system = strings.ToLower(string(b.Kind))
		shape.name += " " + destination.Value.AsString()
		shape.attributes = append(shape.attributes, destination)
	}
	shape.attributes = append(shape.attributes, routeKey.String(route), semconv.MessagingOperationNameKey.String(operation),
		semconv.MessagingSystemNameKey.String(system), earlierSystemKey.String(system))
	return shape
}

func processShape(conf *config.Route) spanShape {
	from := &conf.From
	source := cmp.Or(from.Queue, from.Stream, strings.Join(from.Subjects, ","))
	return newShape(conf.Rules.Name, "process", from.Broker, semconv.MessagingDestinationNameKey.String(source), semconv.MessagingOperationTypeProcess)
}

// sendShape names a template as it is written, since an address that is made from it may hold values of the message.
func sendShape(conf *config.Route, output int) spanShape {
	to, rule := &conf.To[output], &conf.Rules.Outputs[output]
	key, destination := semconv.MessagingDestinationNameKey, to.Address.String()
	if !rule.Address.Fixed() || !rule.Exchange.Fixed() {
		key = semconv.MessagingDestinationTemplateKey
	}
	if to.Exchange != "" {
		destination = strings.TrimSuffix(to.Exchange+":"+destination, ":")
	}
	return newShape(conf.Rules.Name, "send", to.Broker, key.String(destination), semconv.MessagingOperationTypeSend, outputKey.String(rule.Name))
}
