package export

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"math"
	"strconv"
	"unicode/utf8"
)

// maxDepth is well within the nesting that jq 1.6 reads.
const maxDepth = 100

// document is a body that is JSON.
type document struct {
	compact []byte
	// checksum covers all but the white space and the way in which strings are escaped, which jq does not keep.
	checksum string
	// survivesJQ means that any version of jq writes it with the same checksum.
	survivesJQ bool
}

func readDocument(text []byte) (doc document, isJSON bool) {
	var compact bytes.Buffer
	if !utf8.Valid(text) || json.Compact(&compact, text) != nil {
		return document{}, false
	}
	// A null could not be told from a field that a jq filter has asked for and not found.
	doc = document{compact: compact.Bytes(), survivesJQ: !bytes.Equal(compact.Bytes(), []byte("null"))}
	tokens := make([]byte, 0, compact.Len())
	var keys []map[string]bool // of each array and object that is open
	for rest := doc.compact; len(rest) > 0; {
		size := tokenSize(rest)
		token := rest[:size]
		rest = rest[size:]
		survives := true
		switch token[0] {
		case '{', '[':
			keys = append(keys, map[string]bool{})
			survives = len(keys) <= maxDepth
		case '}', ']':
			keys = keys[:len(keys)-1]
		case '"':
			token, survives = unquote(token)
			tokens = binary.AppendUvarint(append(tokens, '"'), uint64(len(token)))
			if len(rest) > 0 && rest[0] == ':' {
				seen := keys[len(keys)-1]
				survives = survives && !seen[string(token)] // jq keeps only the last of a repeated key
				seen[string(token)] = true
			}
		case ',', ':', 't', 'f', 'n':
		default:
			survives = numberSurvives(string(token))
		}
		tokens = append(tokens, token...)
		doc.survivesJQ = doc.survivesJQ && survives
	}
	doc.checksum = Checksum(tokens)
	return doc, true
}

// Checksum returns a short text that changes when data does.
func Checksum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

// tokenSize returns the length of the first token of what is left of valid, compact JSON.
func tokenSize(rest []byte) int {
	if rest[0] == '"' {
		end := 1
		for ; rest[end] != '"'; end++ {
			if rest[end] == '\\' {
				end++
			}
		}
		return end + 1
	}
	for i, c := range rest {
		switch c {
		case '{', '}', '[', ']', ',', ':':
			return max(i, 1)
		}
	}
	return len(rest)
}

// unquote returns the text of a string. Half of a surrogate pair does not survive: it becomes U+FFFD.
func unquote(token []byte) (text []byte, survives bool) {
	if bytes.IndexByte(token, '\\') < 0 {
		return token[1 : len(token)-1], true
	}
	var decoded string
	_ = json.Unmarshal(token, &decoded) // The whole document is valid.
	text = []byte(decoded)
	return text, !bytes.ContainsRune(text, utf8.RuneError)
}

// numberSurvives reports whether a number is spelled the same after it has been a float64, as it is in jq 1.6.
// That has no more than 2^53 exact integers, and writes small fractions with an exponent.
func numberSurvives(text string) bool {
	number, err := strconv.ParseFloat(text, 64)
	size := math.Abs(number)
	return text == "0" || err == nil && size >= 1e-4 && size <= 1<<53 && strconv.FormatFloat(number, 'f', -1, 64) == text
}
