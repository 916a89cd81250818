package engine

import (
	"context"
	"time"
)

// Observer is told what a route does. Its methods must be quick, and safe for concurrent use.
type Observer interface {
	// Stepped has the status after each step of the route's loop. Its Tally starts from zero in each Run.
	Stepped(s *Status)
	Confirmed(output int, e *Evidence)
	Parked(reason Reason)
	// Consulted has the time of one call of a guest.
	Consulted(role Role, took time.Duration)
}

// Role is what a route uses a guest for, named as in the routes file.
type Role string

// The roles.
const (
	ClassifyRole Role = "classify"
	PolicyRole   Role = "dead_letter_policy"
)

type unobserved struct{}

func (unobserved) Stepped(*Status)               {}
func (unobserved) Confirmed(int, *Evidence)      {}
func (unobserved) Parked(Reason)                 {}
func (unobserved) Consulted(Role, time.Duration) {}

type timedClassifier struct {
	Classifier
	observer Observer
}

func (t timedClassifier) Classify(ctx context.Context, m *Envelope) (Verdict, error) {
	began := time.Now()
	defer func() { t.observer.Consulted(ClassifyRole, time.Since(began)) }()
	return t.Classifier.Classify(ctx, m)
}

type timedPolicy struct {
	Policy
	observer Observer
}

func (t timedPolicy) Rule(ctx context.Context, c Case) (Ruling, error) {
	began := time.Now()
	defer func() { t.observer.Consulted(PolicyRole, time.Since(began)) }()
	return t.Policy.Rule(ctx, c)
}

// observed returns a copy of the route that has an Observer, and times its guests for it.
func (r Route) observed() *Route {
	if r.Observer == nil {
		r.Observer = unobserved{}
	}
	if r.Classifier != nil {
		r.Classifier = timedClassifier{r.Classifier, r.Observer}
	}
	if r.Policy != nil {
		r.Policy = timedPolicy{r.Policy, r.Observer}
	}
	return &r
}
