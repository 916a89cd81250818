package config

import (
	"fmt"
	"slices"
	"strings"
)

// Each broker takes the other's wildcard for plain text, so a route that has one runs and moves
// nothing. Whoever means the character itself puts it in braces.

var literalWildcards = strings.NewReplacer("{#}", "#", "{*}", "*", "{>}", ">")

func unescapeWildcards(patterns []string) []string {
	var plain []string
	for _, pattern := range patterns {
		plain = append(plain, literalWildcards.Replace(pattern))
	}
	return plain
}

// respell checks a filter or a binding key. Of # and >, own is this broker's wildcard for several tokens, and foreign the other's.
func respell(pattern string, kind Kind, own, foreign string) error {
	tokens := strings.Split(pattern, ".")
	for i, token := range tokens {
		stem, last := strings.Trim(token, "*>"), i == len(tokens)-1
		replaced := func(by ...string) string { return strings.Join(slices.Concat(tokens[:i], by, tokens[i+1:]), ".") }
		switch {
		case token == "*", token == own:
		case strings.Contains(token, ",") && strings.ContainsAny(token, "*>#"):
			return fmt.Errorf(`%.80q is several patterns in one string: write ["%.160s"]`, pattern, strings.ReplaceAll(strings.ReplaceAll(pattern, " ", ""), ",", `", "`))
		case token == foreign && kind == NATS && !last:
			return fmt.Errorf("%.80q has RabbitMQ's wildcard #, which is plain text to NATS: write %.80q for one token there, or %.80q for all that follows (or {#} for the character itself)",
				pattern, replaced("*"), strings.Join(append(tokens[:i:i], ">"), "."))
		case token == foreign:
			return fmt.Errorf("%.80q has the wildcard %s, which is plain text to %s: write %.80q (or {%[2]s} for the character itself)", pattern, foreign, kind, replaced(own))
		case stem != token:
			meant, character := replaced("*"), string(token[strings.IndexAny(token, "*>")])
			if last && stem == "" {
				meant = replaced(own)
			} else if last && strings.HasPrefix(token, stem) {
				meant = replaced(stem, own)
			}
			return fmt.Errorf("%.80q has %s inside a token, where it is plain text: a wildcard stands alone between dots, as in %.80q (or write {%[2]s} for the character itself)",
				pattern, character, meant)
		}
	}
	return nil
}

// firstWildcard returns the first token of an address that is a wildcard on either broker, or "".
func firstWildcard(address string) string {
	for token := range strings.SplitSeq(address, ".") {
		if token == "*" || token == ">" || token == "#" {
			return token
		}
	}
	return ""
}

// checkNoWildcard is for the address of an output.
func checkNoWildcard(t *table, key string, kind Kind) {
	wildcard := firstWildcard(t.text(key))
	if wildcard == "" {
		return
	}
	tokens := strings.Split(t.text(key), ".")
	for i, token := range tokens {
		switch token {
		case "*":
			tokens[i] = fmt.Sprintf("{subject.%d}", i+1)
		case ">", "#":
			tokens[i] = "{subject}"
		}
	}
	literally := ""
	if kind == Rabbit || wildcard == "#" {
		literally = fmt.Sprintf(" (or {%s} for the character itself)", wildcard)
	}
	t.reject(key, "%.80q has the wildcard %s, but a message is published to one address: write %.160q to fill it in from the message, or remove %s to keep the message's own%s",
		t.text(key), wildcard, strings.Join(tokens, "."), key, literally)
}

// checkRoutingKeys runs once the types of the exchanges are known.
func (l *loader) checkRoutingKeys() {
	for _, route := range l.plan.All() {
		t := l.tables[route]
		if from := t.section("from"); route.From.Broker != nil && route.From.Broker.Kind == Rabbit {
			checkBindings(from, route.From.Broker.exchangeType(from.text("exchange")))
		}
		for i, to := range t.entries("to") {
			if out := route.To[i]; out.Exchange != "" && (!out.ExchangeTemplate.Fixed() || slices.Contains([]string{"", "topic"}, out.Broker.exchangeType(out.Exchange))) {
				checkNoWildcard(to, "key", Rabbit)
			}
		}
	}
}

func checkBindings(from *table, exchangeType string) {
	for _, key := range from.texts("keys") {
		err, wildcard := respell(key, Rabbit, "#", ">"), firstWildcard(key)
		switch {
		case exchangeType == "topic" && err != nil:
			from.fail("keys", "%v", err)
		case exchangeType == "direct" && wildcard != "" && from.text("exchange") != "amq.direct":
			from.fail("keys", "%.80q has the wildcard %s, which is plain text to a direct exchange: list each key, or use a topic exchange (or write {%[2]s} for the character itself)", key, wildcard)
		}
	}
}
