package expr

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"wasmrouter/engine/message"
)

var (
	// placeholderParts splits a misspelt placeholder into its name and its argument.
	placeholderParts = regexp.MustCompile(`^\{[\s.$]*(\w*)[\s.:\["']*(.*?)[\s"'\]]*\}$`)
	tokenRange       = regexp.MustCompile(`^(\d{1,4})(\.\.\.?|:|\.>)?$`)
)

const everyPlaceholder = "use {subject}, {subject.2}, {subject.2..} (tokens count from 1), " +
	"{header.NAME}, {body.FIELD}, {properties.NAME}, {death.NAME}, {id}, {origin} or {exchange}"

// unknownPlaceholder says what a placeholder, given with its braces, was probably meant to be.
func unknownPlaceholder(text string) error {
	advice := everyPlaceholder
	if parts := placeholderParts.FindStringSubmatch(text); parts != nil {
		advice = placeholderAdvice(parts[1], parts[2])
	}
	if value, _, filtered := strings.Cut(text, "|"); filtered && !strings.HasPrefix(value, "{headers") {
		advice = "the filters are |escape and |unescape, one at a time and with no spaces; before the bar, " + everyPlaceholder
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
	case lower == "body", lower == "payload", lower == "json", lower == "data":
		return `write a path such as {body.customer.id}, {body.lines[0].sku} or {body["unit price"]}`
	case resembles("properties"), resembles("property"):
		return "write {properties.NAME}, where NAME is one of " + strings.Join(message.PropertyNames(), ", ")
	case slices.Contains(message.PropertyNames(), lower):
		return fmt.Sprintf("write {properties.%s} for the property, or {header.%s} for a header", lower, name)
	case lower == "death":
		return "write {death.NAME}, such as {death.queue} or {death.reason}"
	case lower == "id", lower == "message_id":
		return "write {id}"
	case resembles("exchange"):
		return "write {exchange}"
	case argument == "" && name != "" && !resembles("header") && name[0] > '9':
		return fmt.Sprintf("write {header.%s} for a header, or ${%[1]s} for an environment variable", name)
	default:
		return everyPlaceholder
	}
}
