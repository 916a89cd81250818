package eval

import (
	"wasmrouter/engine/message"
)

// names gives expr the types of what every expression can read.
type names struct {
	Subject    string         `expr:"subject"`
	ID         string         `expr:"id"`
	Origin     string         `expr:"origin"`
	Exchange   string         `expr:"exchange"`
	Headers    map[string]any `expr:"headers"`
	Properties map[string]any `expr:"properties"`
	Body       any            `expr:"body"`
	Text       string         `expr:"text"`
	Death      any            `expr:"death"`
}

// parkedNames adds what only a condition on parked messages can read.
type parkedNames struct {
	names
	Reason   string `expr:"reason"`
	Detail   string `expr:"detail"`
	Route    string `expr:"route"`
	Attempts int    `expr:"attempts"`
}

const nameList = "subject, id, origin, exchange, headers, properties, body, text or death"

// readers has each field of parkedNames.
var readers = map[string]runFunc{
	"subject":    func(e *evaluation) value { return e.input.message.Subject },
	"id":         func(e *evaluation) value { return e.input.message.ID },
	"origin":     func(e *evaluation) value { return e.input.message.Origin },
	"exchange":   func(e *evaluation) value { return e.input.message.Exchange },
	"headers":    (*evaluation).headers,
	"properties": (*evaluation).properties,
	"body":       (*evaluation).body,
	"text":       (*evaluation).bodyText,
	"death":      (*evaluation).death,
	"reason":     ofParked(func(p *Parked) value { return string(p.Reason) }),
	"detail":     ofParked(func(p *Parked) value { return p.Detail }),
	"route":      ofParked(func(p *Parked) value { return p.Route }),
	"attempts":   ofParked(func(p *Parked) value { return p.Attempts }),
}

func ofParked(read func(*Parked) value) runFunc {
	return func(e *evaluation) value {
		if e.input.parked == nil {
			return nil
		}
		return read(e.input.parked)
	}
}

var propertyNames = message.PropertyNames()

// properties holds only those that are set.
func (e *evaluation) properties() value {
	values := map[string]value{}
	for i, name := range propertyNames {
		if v, isSet := e.input.message.Properties.Get(message.Property(i)); isSet {
			values[name] = v.Native()
		}
	}
	return &builtObject{values: values}
}

var deathFields = message.DeathFieldNames()

// death holds only the fields that this dead letter has.
func (e *evaluation) death() value {
	if e.input.death == nil {
		return nil
	}
	values := map[string]value{}
	for _, name := range deathFields {
		if v, isSet := e.input.death.Field(name); isSet {
			values[name] = fromNative(v.Native())
		}
	}
	return &builtObject{values: values}
}

// isJSON is false for an empty body. It fails for one that cannot be decompressed, which may well be JSON.
func isJSON(e *evaluation, _ []value) (value, bool) {
	if _, err := e.input.Text(); err != nil {
		return e.failOnBody(err), true
	}
	document, _ := e.input.Document() // After an error it is empty.
	return document != "", true
}

func (e *evaluation) headers() value {
	in := e.input
	if in.headers == nil {
		values := make(map[string]value, len(in.message.Headers))
		for _, header := range in.message.Headers {
			values[header.Name] = fromNative(header.Value.Native())
		}
		in.headers = &builtObject{values: values}
	}
	return in.headers
}

func (e *evaluation) bodyText() value {
	text, err := e.input.Text()
	if err != nil {
		return e.failOnBody(err)
	}
	e.allowFor(len(text))
	return text
}

func (e *evaluation) body() value {
	in := e.input
	if in.container != nil {
		e.allowFor(len(in.text))
		return in.container
	}
	document, err := in.Document()
	if err != nil {
		return e.failOnBody(err)
	}
	if document == "" {
		return nil
	}
	e.allowFor(len(in.text))
	body := e.fromJSON(document)
	switch body.(type) {
	case *jsonList, *jsonObject:
		in.container = body
	}
	return body
}
