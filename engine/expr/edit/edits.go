// Package edit compiles and applies the headers, set and remove keys of an output.
//
// A body is edited in place, so the bytes that no edit names stay as they are.
// Headers and properties change through message.Change, as they do for a guest.
//
// Of the router, it imports only expr, rawjson and message.
package edit

import (
	"errors"
	"fmt"
	"strings"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/expr/internal/rawjson"
	"wasmrouter/engine/message"
)

// maxGrowth bounds what the edits of one output add to a message.
const maxGrowth = 64 << 20

// Edits are the compiled edits of one output. They are safe for concurrent use.
type Edits struct {
	// all is in the order in which the rules were added. The other fields sort the same rules by what they change.
	all                 []*rule
	headers, properties []*rule
	// wholeBody is nil unless the body is replaced.
	wholeBody *rule
	// fields are in the order of the editor's edits. The editor is nil if there are none.
	fields []*rule
	editor *rawjson.Editor
}

// rule is one edit. It sets its path from an expression or from a template, or has neither and removes it.
type rule struct {
	path       Path
	expression *expr.Expression
	template   *expr.Template
	// source is the text of the expression or the template.
	source string
}

func (r *rule) removes() bool { return r.expression == nil && r.template == nil }

// String names the edit without its value, which may be a secret.
func (r *rule) String() string {
	if r.removes() {
		return "remove " + r.path.String()
	}
	return "set " + r.path.String()
}

// String says in one line what is set and removed. It leaves out the values, which may be secrets.
func (e *Edits) String() string {
	names := make([]string, len(e.all))
	for i, r := range e.all {
		names[i] = r.String()
	}
	return strings.Join(names, ", ")
}

// Definition differs whenever the edits do. It is for comparing, and not for showing.
func (e *Edits) Definition() string {
	var text strings.Builder
	for _, r := range e.all {
		fmt.Fprintf(&text, "%s %t %q\n", r, r.template != nil, r.source)
	}
	return text.String()
}

// Apply reads everything from in, and changes m, which is the caller's copy of in.Message().
// An error is a *message.Failure, after which m must not be used.
func (e *Edits) Apply(in *expr.Input, m *message.Message) error {
	a := application{Edits: e, in: in, room: len(in.Message().Body) + maxGrowth}
	if err := a.editHeaders(m); err != nil {
		return err
	}
	return a.editBody(m)
}

// application is the state of one call of Apply.
type application struct {
	*Edits
	in *expr.Input
	// room is how many more bytes the new values may take.
	room int
}

func (a *application) take(r *rule, size int) error {
	a.room -= size
	if a.room < 0 {
		return failure(r.String()+": "+tooLarge, nil)
	}
	return nil
}

var tooLarge = fmt.Sprintf("the edits would add more than %d MiB to the message", maxGrowth>>20)

// failure takes a summary that holds no value from the message, and a cause that may. The cause may be nil.
func failure(summary string, cause error) *message.Failure {
	detail := summary
	if inner, ok := errors.AsType[*message.Failure](cause); ok {
		detail += ": " + inner.Detail
	} else if cause != nil {
		detail += ": " + cause.Error()
	}
	f := message.NewFailure(message.TransformFailed, detail)
	f.Summary = message.ClipDetail(summary)
	return f
}

func (r *rule) failed(cause error) *message.Failure { return failure(r.String()+" failed", cause) }
