package expr

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

var (
	// placeholderParts splits a misspelt placeholder into its name and its argument.
	placeholderParts = regexp.MustCompile(`^\{[\s.$]*(\w*)[\s.:\["']*(.*?)[\s"'\]]*\}$`)
	tokenRange       = regexp.MustCompile(`^(\d{1,4})(\.\.\.?|:|\.>)?$`)
)

const everyPlaceholder = "use {subject}, {subject.2}, {subject.2..} (tokens count from 1), {header.NAME} or {origin}"

// unknownPlaceholder says what a placeholder, given with its braces, was probably meant to be.
func unknownPlaceholder(text string) error {
	advice := everyPlaceholder
	if parts := placeholderParts.FindStringSubmatch(text); parts != nil {
		advice = placeholderAdvice(parts[1], parts[2])
	}
	return fmt.Errorf("unknown placeholder %.80q: %s", text, advice)
}

func placeholderAdvice(name, argument string) string {
	lower := strings.ToLower(name)
	resembles := func(known string) bool { return levenshtein.ComputeDistance(lower, known) <= 2 }
	isSubject := resembles("subject") || resembles("routing_key") || lower == "key" || lower == "topic"
	switch tokens := tokenRange.FindStringSubmatch(argument); {
	case isSubject && argument == "":
		return "write {subject}"
	case isSubject && tokens != nil:
		token, _ := strconv.Atoi(tokens[1])
		return fmt.Sprintf("write {subject.%d%s}, where tokens count from 1", max(token, 1), ".."[:min(2, 2*len(tokens[2]))])
	case resembles("header") && argument != "":
		return "write {header." + argument + "}"
	case resembles("origin"), lower == "queue", lower == "stream":
		return "write {origin}"
	case lower == "body", lower == "payload", lower == "properties", lower == "id":
		return "an address cannot read the " + lower + ", so give each case an output with a `when`, or " + everyPlaceholder
	case argument == "" && name != "" && !resembles("header") && name[0] > '9':
		return fmt.Sprintf("write {header.%s} for a header, or ${%[1]s} for an environment variable", name)
	default:
		return everyPlaceholder
	}
}
