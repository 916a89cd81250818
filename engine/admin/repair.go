package admin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/expr/edit"
	"wasmrouter/engine/message"
	"wasmrouter/engine/operation"
	"wasmrouter/engine/pipeline"
)

// maxEditText bounds the paths and expressions of one redrive, since its entry in the journal is written whole at each step.
const maxEditText = 16 << 10

// Changes are what a redrive does to a copy of each message, and where it sends that. Each may be zero.
type Changes struct {
	// Set has PATH=EXPR for each path to set, and Remove the paths to remove. All of them read the original.
	Set, Remove []string
	// Transform names a guest of the routes file, which is called after those.
	Transform string
	Way
}

// Way is where a redrive sends its messages. The zero Way is through their own routes.
type Way struct {
	// To is the only output to send to, and Through is the route to send through.
	To, Through string
}

func (c Changes) repair() operation.Repair {
	return operation.Repair{Set: c.Set, Remove: c.Remove, Transform: c.Transform, To: c.To, Through: c.Through}
}

func repairArguments(r operation.Repair) arguments {
	var a arguments
	for _, assignment := range r.Set {
		a.add("--set", assignment)
	}
	for _, path := range r.Remove {
		a.add("--remove", path)
	}
	a.add("--transform", r.Transform)
	a.add("--through", r.Through)
	a.add("--to", r.To)
	return a
}

// compiledChanges has nil for what is not asked for.
type compiledChanges struct {
	edits *edit.Edits
	guest *config.Guest
}

// compileChanges checks all that can be checked without the selected messages.
func (a *Admin) compileChanges(c Changes) (compiled compiledChanges, err error) {
	compiled.edits, err = compileEdits(c.Set, c.Remove)
	if err == nil && c.Transform != "" {
		compiled.guest, err = a.findGuest(c.Transform)
	}
	if err == nil && c.Through != "" {
		_, err = a.sendingRoute(c.Through, c.repair())
	}
	return compiled, err
}

func compileEdits(set, remove []string) (*edit.Edits, error) {
	if size := len(strings.Join(slices.Concat(set, remove), "")); size > maxEditText {
		return nil, Usagef("--set and --remove have %d bytes, and the journal keeps at most %d: use --transform, or router parked edit", size, maxEditText)
	}
	var b edit.Builder
	for _, assignment := range set {
		path, source, err := parseAssignment(assignment)
		if err == nil {
			err = b.Set(path, source)
		}
		if err != nil {
			return nil, InvalidInput("set", " %s: %w", broker.ShellWord(assignment), err)
		}
	}
	for _, text := range remove {
		path, err := edit.ParsePath(text)
		if err == nil {
			err = b.Remove(path)
		}
		if err != nil {
			return nil, InvalidInput("remove", " %s: %w", broker.ShellWord(text), err)
		}
	}
	edits, err := b.Build()
	if err != nil {
		return nil, UsageError{err}
	}
	return edits, nil
}

// parseAssignment splits PATH=EXPR at the first = that follows a whole path, since a name in quotes can have one.
func parseAssignment(text string) (path edit.Path, source string, err error) {
	err = errors.New("write PATH=EXPR, as in 'body.qty=int(body.qty)'")
	for i, c := range text {
		if c != '=' {
			continue
		}
		path, err = edit.ParsePath(strings.TrimSpace(text[:i]))
		if err == nil || !strings.Contains(text[:i], "[") {
			source = strings.TrimSpace(text[i+1:])
			break
		}
	}
	if err == nil && source == "" {
		err = errors.New(`there is no expression after =: write '""' for empty text, or use --remove`)
	}
	return path, source, err
}

func (a *Admin) findGuest(name string) (*config.Guest, error) {
	var names []string
	for _, guest := range a.Deployment.Plan.Guests {
		if guest.Name == name {
			return guest, nil
		}
		names = append(names, guest.Name)
	}
	return nil, InvalidInput("transform", ": %s has no guest %q%s: it takes the NAME of a [guests.NAME] table", a.Deployment.Plan.Path, name, config.Suggest(name, names))
}

// loadEdits compiles the edits that the operation has, which in a resume are those of the journal.
func (p *PlannedOperation) loadEdits(ctx context.Context) error {
	if !p.Repair.Edits() {
		return nil
	}
	compiled, err := p.admin.compileChanges(Changes{Set: p.Repair.Set, Remove: p.Repair.Remove, Transform: p.Repair.Transform})
	if err != nil {
		return err
	}
	var guest pipeline.Transformer
	if compiled.guest != nil {
		guest, err = p.loadTransform(ctx, compiled.guest)
	}
	p.edit = func(ctx context.Context, m *message.Message, death *message.Death) ([]*message.Message, error) {
		edited := new(*m)
		if compiled.edits != nil {
			if err := compiled.edits.Apply(expr.NewInput(m, death), edited); err != nil {
				return nil, err
			}
		}
		if guest == nil {
			return []*message.Message{edited}, nil
		}
		return pipeline.Transform(ctx, guest, edited)
	}
	return err
}

// loadTransform notes the guest's digests in a new operation, and requires the same ones in a resume.
func (p *PlannedOperation) loadTransform(ctx context.Context, conf *config.Guest) (pipeline.Transformer, error) {
	guest, err := p.admin.Deployment.LoadTransform(ctx, conf)
	if err != nil {
		return nil, InvalidInput("transform", ": %w", err)
	}
	r, module, settings := &p.Repair, guest.Digest(), sha256Hex(conf.Config)
	var changed string
	switch {
	case r.GuestSHA256 == "":
		r.GuestSHA256, r.ConfigSHA256 = module, settings
	case r.GuestSHA256 != module:
		changed = fmt.Sprintf("its sha256 was %s, and is %s", r.GuestSHA256, module)
	case r.ConfigSHA256 != settings:
		changed = "it has another config"
	}
	if changed != "" {
		return nil, Usagef("guest %q has changed since operation %s began: %s\nput it back to resume, or start another operation for the rest", conf.Name, p.ID, changed)
	}
	return guest, nil
}

func sha256Hex(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
