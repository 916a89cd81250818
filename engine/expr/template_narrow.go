package expr

import "strings"

// PatternFor is Pattern for the messages whose subjects match a NATS filter.
func (t Template) PatternFor(filter string) string {
	if t.Fixed() {
		return t.fixed
	}
	tokens := strings.Split(filter, ".")
	var parts []addressPart
	for _, part := range t.parts {
		var known []string
		switch {
		case part.kind == subjectPart:
			known = tokens
		case part.kind == tailPart && part.token <= len(tokens):
			known = tokens[part.token-1:]
		case part.kind == tokenPart && part.token <= len(tokens) && tokens[part.token-1] != ">":
			known = tokens[part.token-1 : part.token]
		default:
			parts = append(parts, part)
		}
		for i, token := range known {
			if i > 0 {
				parts = append(parts, addressPart{kind: literalPart, text: "."})
			}
			switch token {
			case "*":
				parts = append(parts, addressPart{kind: tokenPart})
			case ">":
				parts = append(parts, addressPart{kind: tailPart})
			default:
				parts = append(parts, addressPart{kind: literalPart, text: token})
			}
		}
	}
	return Template{parts: parts}.Pattern()
}
