package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// FormatVersion is the version of everything that this package stores.
const FormatVersion = 1

// NewerError is for something that a later release stored.
type NewerError struct {
	What    string
	Version int
}

func (e *NewerError) Error() string {
	return fmt.Sprintf("%s has format version %d, and this router reads up to version %d: use a newer router", e.What, e.Version, FormatVersion)
}

// IsNewer reports whether err is a *NewerError.
func IsNewer(err error) bool {
	_, newer := errors.AsType[*NewerError](err)
	return newer
}

// currentPrefix is how everything that this release writes begins. It spares a redrive parsing each record twice.
var currentPrefix = fmt.Appendf(nil, `{"version":%d,`, FormatVersion)

// DecodeVersioned reads the version first, since nothing else need mean the same in another.
func DecodeVersioned[T any](what string, data []byte) (T, error) {
	var value T
	header := struct {
		Version int `json:"version"`
	}{}
	var err error
	if bytes.HasPrefix(data, currentPrefix) {
		header.Version = FormatVersion
	} else {
		err = json.Unmarshal(data, &header)
	}
	switch {
	case err != nil:
	case header.Version > FormatVersion:
		return value, &NewerError{What: what, Version: header.Version}
	case header.Version < 1:
		return value, fmt.Errorf("%s has no format version", what)
	default:
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		return value, fmt.Errorf("%s is damaged: %w", what, err)
	}
	return value, nil
}

// HasNewerVersion reports whether a later release wrote data, which must then be left alone.
func HasNewerVersion(data []byte) bool {
	_, err := DecodeVersioned[struct{}]("", data)
	return IsNewer(err)
}
