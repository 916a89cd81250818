package config

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// FileError is one thing wrong with a routes file.
type FileError struct {
	// Path is the file. Key is the key path, or empty for the file as a whole.
	Path, Key string
	// Line is 0 where it is not known.
	Line int
	// Text says what is wrong and how to fix it. It holds no secret.
	Text string
	// Excerpt is the line, without its secrets and its comment, or is empty.
	Excerpt string
}

func (e FileError) String() string {
	place := e.Path
	if e.Line > 0 {
		place += fmt.Sprintf(":%d", e.Line)
	}
	if e.Key != "" {
		place += ": " + e.Key
	}
	if e.Excerpt == "" {
		return place + ": " + e.Text
	}
	return fmt.Sprintf("%s: %s\n%5d | %s", place, e.Text, e.Line, e.Excerpt)
}

// FileErrors is the error for an invalid routes file. It prints each error on a line, and its excerpt on the next.
type FileErrors []FileError

func (errs FileErrors) Error() string {
	lines := make([]string, len(errs))
	for i, e := range errs {
		lines[i] = e.String()
	}
	return strings.Join(lines, "\n")
}

// nearest returns the known word that word is probably a misspelling of, or "".
func nearest(word string, known []string) string {
	best, limit := "", min(1+len(word)/3, 4)
	for _, candidate := range known {
		if word == "" || len(word) > len(candidate)+limit {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(candidate)); d <= limit {
			best, limit = candidate, d-1
		}
	}
	return best
}

// Suggest returns the nearest known word as a hint, or else the first few.
func Suggest(word string, known []string) string {
	const few = 16
	switch best := nearest(word, known); {
	case best != "":
		return fmt.Sprintf(" (did you mean %q?)", best)
	case len(known) == 0:
		return ""
	case len(known) > few:
		return " (known: " + strings.Join(known[:few], ", ") + " and more)"
	default:
		return " (known: " + strings.Join(known, ", ") + ")"
	}
}
