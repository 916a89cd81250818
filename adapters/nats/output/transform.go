package output

import (
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
)

// subjectTransform is a stream's subject_transform.
type subjectTransform struct {
	// mapping is nil if the result cannot be worked out: it is random, or uses a function of a newer server.
	mapping server.SubjectTransformer
}

func newSubjectTransform(conf *jetstream.SubjectTransformConfig) *subjectTransform {
	if conf == nil || conf.Destination == "" {
		return nil
	}
	mapping, err := server.NewSubjectTransform(conf.Source, conf.Destination)
	if err != nil || strings.Contains(strings.ToLower(strings.ReplaceAll(conf.Destination, " ", "")), "{{random(") {
		return &subjectTransform{}
	}
	return &subjectTransform{mapping}
}

// storedSubject returns the subject under which the stream keeps a message, or ">" if it could be any.
func (t *target) storedSubject(published string) string {
	switch {
	case t.transform == nil:
		return published
	case t.transform.mapping == nil:
		return ">"
	}
	stored, err := t.transform.mapping.Match(published)
	if err != nil {
		return published // the transform is for other subjects
	}
	return stored
}
