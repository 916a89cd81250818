package main

import (
	"strings"
	"unicode"
)

// These are loops, because package regexp is too slow in Wasm for a long text.

func inDomain(r rune) bool {
	return r == '.' || r == '-' || unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r)
}

func inMailbox(r rune) bool { return inDomain(r) || strings.ContainsRune("_%+'", r) }

// maskAddresses replaces each e-mail address whose domain has a dot.
func maskAddresses(text, mask string) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "@")
		if !found && out.Len() == 0 {
			return text
		}
		if !found {
			return out.String() + text
		}
		kept := strings.TrimRightFunc(before, inMailbox)
		domain := strings.TrimRight(strings.TrimSuffix(after, strings.TrimLeftFunc(after, inDomain)), ".-")
		if kept != before && strings.Contains(domain, ".") {
			out.WriteString(kept + mask)
			text = after[len(domain):]
		} else {
			out.WriteString(before + "@")
			text = after
		}
	}
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// maskCards replaces each card number. Numbers that overlap get one mask.
func maskCards(text, mask string) string {
	var out []byte
	copied := 0
	for i := range len(text) {
		// The numbers of payment cards begin with 2 to 6, and times in milliseconds do not.
		if text[i] < '2' || text[i] > '6' || i > 0 && isDigit(text[i-1]) {
			continue
		}
		length := cardLength(text[i:])
		if length == 0 {
			continue
		}
		if i >= copied {
			out = append(append(out, text[copied:i]...), mask...)
		}
		copied = max(copied, i+length)
	}
	if copied == 0 {
		return text
	}
	return string(out) + text[copied:]
}

// cardLength measures the longest card number with which text begins, or returns 0. That is 13
// to 19 digits that pass the Luhn check. A space or a hyphen may follow a group of four or more.
func cardLength(text string) (length int) {
	digits, group := make([]byte, 0, 20), 0
	for i := 0; i < len(text) && len(digits) < 19; i++ {
		switch c := text[i]; {
		case isDigit(c):
			digits, group = append(digits, c-'0'), group+1
			endsGroup := i+1 == len(text) || !isDigit(text[i+1])
			if endsGroup && len(digits) >= 13 && passesLuhn(digits) {
				length = i + 1
			}
		case (c == ' ' || c == '-') && group >= 4:
			group = 0
		default:
			return length
		}
	}
	return length
}

func passesLuhn(digits []byte) bool {
	sum := 0
	for i, digit := range digits {
		if (len(digits)-i)%2 == 0 {
			digit = digit*2/10 + digit*2%10
		}
		sum += int(digit)
	}
	return sum%10 == 0
}
