package eval

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"

	"wasmrouter/engine/message"
)

// This file refuses what compiles but would be false for every message that its author has in mind.

func checkMeaning(source string, tree ast.Node) (err error) {
	walk(tree, func(n ast.Node) {
		switch n := n.(type) {
		case *ast.MemberNode:
			err = cmp.Or(err, checkMember(n.Node, n.Property))
		case *ast.BinaryNode:
			if n.Operator == "in" {
				err = cmp.Or(err, checkMember(n.Right, n.Left))
			}
			if isName(n.Left, "subject") {
				err = cmp.Or(err, checkWildcards(source, n.Operator, n.Right))
			} else if isName(n.Right, "subject") && (n.Operator == "==" || n.Operator == "!=") {
				err = cmp.Or(err, checkWildcards(source, n.Operator, n.Left))
			}
		}
	})
	return err
}

func isName(n ast.Node, name string) bool {
	identifier, ok := n.(*ast.IdentifierNode)
	return ok && identifier.Value == name
}

// checkMember refuses a name that headers, properties or death never has.
func checkMember(container, key ast.Node) error {
	name, ok := key.(*ast.StringNode)
	switch {
	case !ok:
		return nil
	case isName(container, "headers"):
		return CheckHeader(name.Value)
	case isName(container, "properties"):
		_, err := message.ParseProperty(name.Value)
		return err
	case isName(container, "death") && !slices.Contains(deathFields, name.Value):
		return fmt.Errorf("death has no field %.80q: use one of %s", name.Value, strings.Join(deathFields, ", "))
	default:
		return nil
	}
}

// propertyHeaders carry a message's AMQP properties on NATS.
var propertyHeaders = map[string]message.Property{
	"Router-Content-Type": message.ContentType, "Router-Content-Encoding": message.ContentEncoding, "Router-Correlation-Id": message.CorrelationID,
	"Router-Reply-To": message.ReplyTo, "Router-Expiration": message.Expiration, "Router-Message-Type": message.Type,
	"Router-App-Id": message.AppID, "Router-Priority": message.Priority, "Router-Timestamp": message.TimestampProperty,
}

// CheckHeader returns an error for a name that is never among the headers of a message that a route has read.
func CheckHeader(name string) error {
	property, isProperty := propertyHeaders[name]
	switch {
	case !message.IsActive(name):
		return nil
	case name == "Nats-Msg-Id", name == "Router-Message-Id":
		return fmt.Errorf("%s is never among the headers, because it becomes the message's id: use id", name)
	case isProperty:
		return fmt.Errorf("%s is never among the headers, because it becomes a property: use properties.%s", name, property)
	case strings.HasPrefix(name, "Router-"):
		return fmt.Errorf("%s is the router's own, and never among the headers: use a header that the producer sets", name)
	default:
		return fmt.Errorf("%s is never among the headers, because the router renames a header that instructs a broker: write %s", name, message.OriginalPrefix+name)
	}
}

// checkWildcards takes what the subject is compared with.
func checkWildcards(source, operator string, n ast.Node) (err error) {
	if list, ok := n.(*ast.ArrayNode); ok && operator == "in" {
		for _, item := range list.Nodes {
			err = cmp.Or(err, checkWildcards(source, operator, item))
		}
	}
	literal, ok := n.(*ast.StringNode)
	if !ok || !hasWildcard(operator, literal.Value) {
		return err
	}
	instead := matchPattern(source, literal.Value)
	if operator == "!=" {
		instead = "not (" + instead + ")"
	}
	return fmt.Errorf("%s has a wildcard, which is plain text to %s: write %s", quoted(source, literal.Value), operator, instead)
}

func hasWildcard(operator, text string) bool {
	tokens := strings.Split(text, ".")
	several := slices.Contains(tokens, ">") || slices.Contains(tokens, "#")
	switch operator {
	case "==", "!=", "in":
		return several || strings.Contains(text, "*")
	case "startsWith", "endsWith", "contains":
		// A search for the character alone is meant as it is written.
		return (several || strings.Contains(text, "*")) && strings.Trim(text, ".*>#") != ""
	case "matches":
		return several && len(tokens) > 1 && !strings.ContainsAny(text, `\[(^$|+?`) || strings.HasPrefix(text, "*")
	}
	return false
}

// matchPattern returns a condition that is true for the subjects of a NATS filter or a binding key.
func matchPattern(source, pattern string) string {
	stem := strings.TrimRight(pattern, ">#")
	if strings.HasSuffix(stem, ".") && stem != pattern && !strings.ContainsAny(stem, "*>#") {
		return "subject startsWith " + quoted(source, stem)
	}
	tokens := strings.Split(pattern, ".")
	for i, token := range tokens {
		switch token {
		case "*":
			tokens[i] = "[^.]+"
		case ">", "#":
			tokens[i] = ".+"
		default:
			tokens[i] = regexpSpecials.Replace(token)
		}
	}
	return "subject matches " + quoted(source, "^"+strings.Join(tokens, "[.]")+"$")
}

// regexpSpecials uses no backslash, which would need escaping twice more in the file.
var regexpSpecials = strings.NewReplacer("*", ".*", "$", "[$]", "+", "[+]", "?", "[?]", "(", "[(]", ")", "[)]", "|", "[|]", "{", "[{]")
