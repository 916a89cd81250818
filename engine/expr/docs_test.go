package expr

import (
	"os"
	"regexp"
	"testing"
)

func TestDocumentedExamples(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/expressions.md")
	if err != nil {
		t.Fatal(err)
	}
	// An example is a row whose first two cells are an expression and its JSON.
	examples := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)` \\| `([^`]+)` \\|").FindAllStringSubmatch(string(page), -1) {
		examples[row[1]] = row[2]
	}
	if len(examples) < 30 {
		t.Errorf("found only %d examples", len(examples))
	}
	checkValues(t, withBody(`{}`), examples)
}
