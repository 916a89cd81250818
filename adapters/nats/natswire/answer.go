package natswire

import (
	"slices"

	"github.com/nats-io/nats.go"

	"wasmrouter/engine/message"
)

// noRespondersStatus is the status with which a server says that nobody subscribes to a request's subject.
const noRespondersStatus = "503"

// serviceErrorHeaders make an answer an error. No broker acts on them, so an answer keeps them under their own names.
var serviceErrorHeaders = [...]string{"Nats-Service-Error", "Nats-Service-Error-Code"}

// IsNoResponders reports whether msg is the no-responders status. The client shows a status as a
// header, so only a header that the status never comes with tells an application's empty answer from it.
func IsNoResponders(msg *nats.Msg) bool {
	if len(msg.Data) > 0 || msg.Header.Get(statusHeader) != noRespondersStatus {
		return false
	}
	for name := range msg.Header {
		if name != statusHeader && name != "Description" && name != "Nats-Subject" && name != expectedStreamHeader {
			return false
		}
	}
	return true
}

// DecodeAnswer is Decode for the answer to a request.
func DecodeAnswer(subject string, h nats.Header, body []byte) *message.Message {
	m := Decode(subject, h, body)
	for _, name := range serviceErrorHeaders {
		if h[name] == nil {
			continue
		}
		if i := slices.IndexFunc(m.Headers, func(e message.Header) bool { return e.Name == message.OriginalPrefix+name }); i >= 0 {
			m.Headers[i].Name = name
			m.Headers = message.Sorted(m.Headers)
		}
	}
	return m
}

// EncodeAnswer is Encode for the answer to a request, which has no duplicate key.
func EncodeAnswer(m *message.Message) (nats.Header, *message.Failure) {
	headers := renameActive(m.Headers, m.Body)
	if status, ok := headers.Get(statusHeader); ok && readsAsNoResponders(status) {
		// The Python client takes this for the server's status even if there is a body.
		headers = renameActive(headers, nil)
	}
	for _, name := range serviceErrorHeaders {
		if _, ok := m.Headers.Get(name); ok {
			// It has been renamed, so headers is a copy.
			i := slices.IndexFunc(headers, func(e message.Header) bool { return e.Name == message.OriginalPrefix+name })
			headers[i].Name = name
			headers = message.Sorted(headers)
		}
	}
	return encode(m, headers, "")
}

func readsAsNoResponders(status message.Value) bool {
	if repeats(status) {
		return slices.ContainsFunc(status.Members(), func(item message.Header) bool { return readsAsNoResponders(item.Value) })
	}
	return status.Literal() == noRespondersStatus
}
