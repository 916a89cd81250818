package message

import "cmp"

// ReadDeadLetter reads the death of a message in a RabbitMQ dead-letter queue from its headers. It returns
// a copy of m with the origin, the subject and the exchange that the message had when it failed.
func ReadDeadLetter(m *Message) (*Message, *Death) {
	d := readDeath(m)
	restored := *m
	// With no known queue there is no origin: {origin} must not name the dead-letter queue.
	restored.Origin = d.Queue
	if d.isRecorded(d.Key) {
		restored.Subject, restored.EmptyKey = cmp.Or(d.Key, m.Subject), d.Key == ""
	}
	if d.isRecorded(d.Exchange) {
		restored.Exchange = d.Exchange
	}
	return &restored, &d
}

// IsOutdated reports whether a stored death may come from a release that read no framework's headers, and took
// the latest entry of x-death. It is false for nil.
func (d *Death) IsOutdated() bool { return d != nil && d.Consumer == "" && d.By == "" && d.Error == "" }

// UpdateDeadLetter returns a parked message, with all its headers, and its death as this release would have parked them.
// Unless the death is outdated, both stay as they are.
func UpdateDeadLetter(m *Message, d *Death) (*Message, *Death) {
	if !d.IsOutdated() {
		return m, d
	}
	restored, updated := ReadDeadLetter(m)
	if d.HasOrigin() && !updated.HasOrigin() {
		return m, d
	}
	return restored, updated
}

// readDeath trusts a rejection most, since the broker recorded it and a framework's headers may be left from an earlier
// failure. A framework's headers come before any other death, which may be the end of a delay or of a stay in an error queue.
func readDeath(m *Message) Death {
	ofBroker, died := BrokerDeath(m.Headers)
	ofFramework, failed := frameworkDeath(m)
	switch {
	case died && (isRejection(ofBroker.Reason) || !ofFramework.HasOrigin()):
		if ofFramework.Queue == "" || ofFramework.Queue == ofBroker.Queue {
			ofBroker.Error = ofFramework.Error
		}
		return ofBroker
	case failed:
		return ofFramework
	default:
		return Death{Reason: reasonUnknown}
	}
}
