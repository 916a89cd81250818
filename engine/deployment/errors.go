package deployment

import (
	"errors"
	"slices"
	"strings"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// flatten returns the errors that errs hold, with those that were joined taken apart.
func flatten(errs ...error) (all []error) {
	for _, err := range errs {
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			all = append(all, flatten(joined.Unwrap()...)...)
		} else if err != nil {
			all = append(all, err)
		}
	}
	return all
}

// FileErrors returns the broker.ConfigErrors among errs as config.FileErrors, each once, or nil if there are none.
func (d *Deployment) FileErrors(errs ...error) error {
	var all config.FileErrors
	for _, err := range flatten(errs...) {
		if configErr, ok := errors.AsType[*broker.ConfigError](err); ok {
			fileErr := d.Plan.ErrorAt(configErr.Key, configErr.Text)
			if !slices.Contains(all, fileErr) {
				all = append(all, fileErr)
			}
		}
	}
	if len(all) == 0 {
		return nil
	}
	return all
}

// HasFileError reports whether FileErrors would find any in err. It does not look up their lines.
func HasFileError(err error) bool {
	_, found := errors.AsType[*broker.ConfigError](err)
	return found
}

// Describe returns the text of err on one line. An outage that several parts of a route share is there once.
func Describe(err error) string {
	var texts []string
	seen := map[string]bool{}
	for _, one := range flatten(err) {
		key := sharedCause(one)
		if !seen[key] {
			seen[key] = true
			texts = append(texts, strings.ReplaceAll(one.Error(), "\n", "; "))
		}
	}
	return strings.Join(texts, "; ")
}

// sharedCause returns the text of a failure to connect without the context that its part added, and that of any other error whole.
func sharedCause(err error) string {
	text := err.Error()
	if cause := broker.Unavailable(err).Cause; cause != broker.Unreachable && cause != broker.Denied {
		return text
	}
	for inner := errors.Unwrap(err); inner != nil; inner = errors.Unwrap(inner) {
		if inner.Error() != text {
			return inner.Error()
		}
	}
	return text
}

// BrokerDeclined reports whether err has a broker's answer that a route cannot flow, as opposed to no answer.
func BrokerDeclined(err error) bool {
	return slices.ContainsFunc(flatten(err), func(err error) bool {
		cause := broker.Unavailable(err).Cause
		return HasFileError(err) || cause == broker.Denied || cause == broker.Missing || cause == broker.Unfit
	})
}
