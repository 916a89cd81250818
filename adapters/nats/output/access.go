package output

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/message"
)

const (
	// maxProbes bounds each kind of subject that CheckAccess tries for a template.
	maxProbes = 8
	// maxListedSubjects is the most subjects that a stream may have for CheckAccess to fetch them.
	maxListedSubjects = 10_000
)

// CheckAccess implements broker.Endpoint. No stream and no subscriber gets a message from it.
func (o *Output) CheckAccess(ctx context.Context) error {
	streams, err := o.findStreams(ctx, surveyToInspect)
	if err != nil {
		return err
	}
	usable := slices.DeleteFunc(streams.targets, func(t *target) bool { return !o.isUsable(t) })
	return o.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		var needed []string
		for _, t := range usable {
			if t.toCreate {
				needed = append(needed, c.APISubject("STREAM.CREATE", t.conf.Name))
			}
		}
		if o.conf.Address.Fixed() {
			return c.CheckPublish(ctx, append(needed, o.conf.Address.String())...)
		}
		if err := c.CheckPublish(ctx, needed...); err != nil {
			return err
		}
		return o.checkTemplate(ctx, c, usable)
	})
}

// checkTemplate passes if the user may publish to any subject of the template, because a denied subject holds back only its own
// messages. It tries examples first, and then subjects that the streams hold, for a user who is allowed just those.
func (o *Output) checkTemplate(ctx context.Context, c *natsconn.Conn, targets []*target) error {
	var examples []string
	for _, t := range targets {
		for _, filter := range t.conf.Subjects {
			for _, pattern := range slices.Concat(o.narrowed, o.patterns) {
				if message.SubjectsOverlap(filter, pattern) && !strings.HasPrefix(filter, "$") {
					examples = append(examples, commonSubject(filter, pattern))
				}
			}
		}
	}
	if len(examples) == 0 {
		return nil
	}
	denial := checkAny(ctx, c, examples)
	if denial == nil {
		return nil
	}
	for _, t := range targets[:min(len(targets), maxProbes)] {
		if t.toCreate || t.subjectCount > maxListedSubjects {
			continue
		}
		info, err := c.InfoWithSubjects(ctx, t.conf.Name, o.conf.Address.Pattern())
		if err != nil {
			return err
		}
		if held := slices.Sorted(maps.Keys(info.State.Subjects)); len(held) > 0 && checkAny(ctx, c, held) == nil {
			return nil
		}
	}
	return fmt.Errorf("trying an example of the subject %q: %w", o.conf.Address, denial)
}

// checkAny returns the first subject's error, unless the user may publish to one of the first few.
func checkAny(ctx context.Context, c *natsconn.Conn, subjects []string) (first error) {
	for _, subject := range subjects[:min(len(subjects), maxProbes)] {
		err := c.CheckPublish(ctx, subject)
		if err == nil {
			return nil
		}
		if first == nil {
			first = err
		}
	}
	return first
}

// commonSubject returns a subject that matches two filters, which must overlap.
func commonSubject(a, b string) string {
	tokens, other := strings.Split(a, "."), strings.Split(b, ".")
	if len(other) > len(tokens) {
		tokens, other = other, tokens
	}
	isWildcard := func(token string) bool { return token == "*" || token == ">" }
	for i, token := range tokens {
		switch {
		case !isWildcard(token):
		case i < len(other) && !isWildcard(other[i]):
			tokens[i] = other[i]
		default:
			tokens[i] = "x"
		}
	}
	return strings.Join(tokens, ".")
}
