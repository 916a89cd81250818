package message

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// framework says what a library writes on a message when it republishes that to an error queue.
// A header that it does not have is "". docs/reference/dead-letters.md has the same table.
type framework struct {
	name string
	// These name the headers that say where the message failed.
	queue, exchange, key string
	// queueIsURI means that the queue's header is an address such as rabbitmq://host/vhost/queue.
	queueIsURI bool
	// keepsKey means that it republishes through an exchange, with the message's own routing key.
	keepsKey bool
	// These name the headers that say why. trace stands in for an exception that has no message.
	errorType, errorText, trace, retries string
	// summarise is set if errorText is a whole report. It returns the error and the attempts.
	summarise func(report string) (string, uint64)
	// removes has the starts of the names of the headers that a message loses when it returns, except for those in keeps.
	removes, keeps []string
}

var frameworks = []framework{
	{
		name: "NServiceBus", queue: "NServiceBus.FailedQ",
		errorType: "NServiceBus.ExceptionInfo.ExceptionType", errorText: "NServiceBus.ExceptionInfo.Message",
		removes: []string{
			"NServiceBus.FailedQ", "NServiceBus.TimeOfFailure", "NServiceBus.ExceptionInfo.", "NServiceBus.Retries",
			"NServiceBus.Timeout.Expire", "ServiceControl.EditOf",
		},
	},
	{
		name: "MassTransit", queue: "MT-Fault-InputAddress", queueIsURI: true, keepsKey: true,
		errorType: "MT-Fault-ExceptionType", errorText: "MT-Fault-Message", retries: "MT-Fault-RetryCount",
		removes: []string{"MT-Fault-", "MT-Reason", "MT-Host-", "MT-Redelivery-Count"},
		keeps:   []string{"MT-Fault-Address", "MT-Host-Info"}, // the producer sets these
	},
	{
		name: "Rebus", queue: "rbs2-source-queue",
		errorText: "rbs2-error-details", summarise: summariseRebus,
		removes: []string{"rbs2-source-queue", "rbs2-error-details", "rbs2-delivery-count", "rbs2-defer-count"},
	},
	{
		name: "Spring AMQP", exchange: "x-original-exchange", key: "x-original-routingKey",
		errorText: "x-exception-message", trace: "x-exception-stacktrace",
		removes: []string{"x-original-exchange", "x-original-routingKey", "x-exception-message", "x-exception-stacktrace"},
	},
}

// frameworkDeath returns what the first framework says that gives an origin, or else the first that gives an error.
func frameworkDeath(m *Message) (first Death, found bool) {
	for i := range frameworks {
		d := frameworks[i].read(m)
		if d.HasOrigin() {
			return d, true
		}
		if !found && d.Error != "" {
			first, found = d, true
		}
	}
	return first, found
}

func (f *framework) read(m *Message) Death {
	d := Death{By: f.name, Reason: reasonFailed}
	f.readOrigin(m, &d)
	f.readError(m.Headers, &d)
	return d
}

func (f *framework) readOrigin(m *Message, d *Death) {
	if queue, ok := m.Headers.text(f.queue); ok {
		if f.queueIsURI {
			queue = queueOfURI(queue)
		}
		d.Queue, d.QueueOnly = clipName(queue), true
		if f.keepsKey && m.Exchange != "" {
			d.Key = m.RoutingKey()
		}
		return
	}
	exchange, hasExchange := m.Headers.text(f.exchange)
	key, hasKey := m.Headers.text(f.key)
	if !hasExchange || !hasKey {
		return
	}
	d.Key = clipName(key)
	// The default exchange and a return exchange each lead to one queue.
	switch queue, returned := returnQueue(exchange); {
	case exchange == "":
		d.Queue = d.Key
	case returned:
		d.Queue, d.QueueOnly = clipName(queue), d.Key != ""
	default:
		d.Exchange = clipName(exchange)
	}
}

func (f *framework) readError(headers Headers, d *Death) {
	d.Count = headers.count(f.retries) + 1
	text, _ := headers.text(f.errorText)
	if f.summarise != nil {
		text, d.Count = f.summarise(text)
	}
	if trace, ok := headers.text(f.trace); ok && text == "" {
		text = rootCause(trace)
	}
	if errorType, _ := headers.text(f.errorType); errorType != "" {
		text = strings.TrimSuffix(clipName(errorType)+": "+Clip(strings.TrimSpace(text), maxError), ": ")
	}
	d.SetError(text)
}

// queueOfURI returns the last part of an address's path, unless its query names a queue.
func queueOfURI(address string) string {
	uri, err := url.Parse(address)
	if err != nil {
		return ""
	}
	path := cmp.Or(uri.Path, uri.Opaque)
	return cmp.Or(uri.Query().Get("queue"), path[strings.LastIndexByte(path, '/')+1:])
}

// rootCause returns the line of a Java stack trace that names its innermost exception.
func rootCause(trace string) string {
	const causedBy = "\nCaused by: "
	if i := strings.LastIndex(trace, causedBy); i >= 0 {
		trace = trace[i+len(causedBy):]
	}
	line, _, _ := strings.Cut(trace, "\n")
	return line
}

// rebusPreamble is what comes before the first exception: how many there were, and a time in the host's own format.
var rebusPreamble = regexp.MustCompile(`^(\d{1,9}) unhandled exceptions: (?:[^\n]{0,48}?[+-]\d\d:\d\d: )?`)

// summariseRebus returns the first exception without its stack.
func summariseRebus(report string) (text string, attempts uint64) {
	text, attempts = report[:min(len(report), 2*maxError)], 1
	if match := rebusPreamble.FindStringSubmatch(text); match != nil {
		text = text[len(match[0]):]
		attempts, _ = strconv.ParseUint(match[1], 10, 64) // nine digits fit
	}
	text, _, _ = strings.Cut(text, "\n   at ")
	return text, attempts
}

// WithoutFailure returns h without the headers that a framework added when it gave up on the message, and without that
// framework's retry counters. The headers of a framework that recorded no failure stay.
func (h Headers) WithoutFailure() Headers {
	for i := range frameworks {
		f := &frameworks[i]
		_, hasQueue := h.text(f.queue)
		_, hasKey := h.text(f.key)
		_, hasError := h.text(f.errorText)
		if hasQueue || hasKey || hasError {
			h = slices.DeleteFunc(slices.Clone(h), f.isRemoved)
		}
	}
	return h
}

func (f *framework) isRemoved(h Header) bool {
	return !slices.Contains(f.keeps, h.Name) && slices.ContainsFunc(f.removes, func(start string) bool { return strings.HasPrefix(h.Name, start) })
}

// text returns a header that is a string or a byte array, as clients write text in both ways. No header has the name "".
func (h Headers) text(name string) (string, bool) {
	v, ok := h.Get(name)
	if !ok || name == "" || v.kind != KindText && v.kind != KindBytes {
		return "", false
	}
	return v.text, true
}

// count returns 0 for a header that is missing, or is no counter.
func (h Headers) count(name string) uint64 {
	v, _ := h.Get(name)
	if n, ok := v.Count(); ok && name != "" {
		return uint64(n)
	}
	return 0
}
