package eval

import "errors"

// names are the variables that an expression can read.
type names struct {
	Subject string         `expr:"subject"`
	ID      string         `expr:"id"`
	Headers map[string]any `expr:"headers"`
	Body    any            `expr:"body"`
	Text    string         `expr:"text"`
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
		return e.fail("%v", err)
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
	if syntax, ok := errors.AsType[*notJSONError](err); ok {
		return e.failQuoting(notJSON, syntax.cause.Error())
	}
	if err != nil {
		return e.fail("%v", err)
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
