package eval

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"strings"
	"unicode/utf8"
)

// The functions in this file know the size of a text, and reserve it, before they build it.

func asTexts(arguments []value) ([]string, bool) {
	texts := make([]string, len(arguments))
	for i, argument := range arguments {
		text, ok := argument.(string)
		if !ok {
			return nil, false
		}
		texts[i] = text
	}
	return texts, true
}

// ofText returns a function of one text.
func ofText(f func(e *evaluation, text string) value) function {
	return func(e *evaluation, arguments []value) (value, bool) {
		text, ok := arguments[0].(string)
		if !ok {
			return nil, false
		}
		return f(e, text), true
	}
}

func toBase64(e *evaluation, text string) value {
	if !e.reserveText(base64.StdEncoding.EncodedLen(len(text))) {
		return nil
	}
	return base64.StdEncoding.EncodeToString([]byte(text))
}

func fromBase64(e *evaluation, text string) value {
	if !e.reserveText(base64.StdEncoding.DecodedLen(len(text))) {
		return nil
	}
	decoded, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return e.failQuoting("fromBase64 cannot read this text", err.Error())
	}
	return string(decoded)
}

func hashText(_ *evaluation, text string) value {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

func replaceText(e *evaluation, arguments []value) (value, bool) {
	texts, areTexts := asTexts(arguments[:3])
	limit, isLimit := -1, true
	if len(arguments) > 3 {
		limit, isLimit = asWhole(arguments[3])
	}
	if !areTexts || !isLimit {
		return nil, false
	}
	text, old, replacement := texts[0], texts[1], texts[2]
	count := strings.Count(text, old)
	if limit >= 0 {
		count = min(count, limit)
	}
	if !e.reserveText(len(text) + count*(len(replacement)-len(old))) {
		return nil, true
	}
	return strings.Replace(text, old, replacement, count), true
}

func repeatText(e *evaluation, arguments []value) (value, bool) {
	text, isText := arguments[0].(string)
	count, isWhole := asWhole(arguments[1])
	if !isText || !isWhole {
		return nil, false
	}
	// A count above maxText is too large for any text but the empty one, and could overflow.
	count = min(max(count, 0), e.maxText+1)
	if !e.reserveText(len(text) * count) {
		return nil, true
	}
	return strings.Repeat(text, count), true
}

func joinTexts(e *evaluation, arguments []value) (value, bool) {
	l, isList := arguments[0].(list)
	separator, isText := "", true
	if len(arguments) > 1 {
		separator, isText = arguments[1].(string)
	}
	if !isList || !isText {
		return nil, false
	}
	return e.buildText(func(w *formatter) {
		for i, item := range e.each(l) {
			text, ok := plain(item).(string)
			if !ok {
				e.fail("join takes a list of texts, but found %s in it", kindOf(item))
			}
			if i > 0 {
				w.write(separator)
			}
			w.write(text)
		}
	}), true
}

// substring is a slice that counts characters, as len does, and not bytes.
func substring(_ *evaluation, arguments []value) (value, bool) {
	text, isText := arguments[0].(string)
	from, isFrom := asWhole(arguments[1])
	to, isTo := len(text), true
	if len(arguments) > 2 {
		to, isTo = asWhole(arguments[2])
	}
	if !isText || !isFrom || !isTo {
		return nil, false
	}
	start := offsetOf(text, from)
	return text[start:max(start, offsetOf(text, to))], true
}

// offsetOf returns where a character starts. A negative position counts from the end.
func offsetOf(text string, position int) int {
	if position < 0 {
		position += utf8.RuneCountInString(text)
	}
	for offset := range text {
		if position <= 0 {
			return offset
		}
		position--
	}
	return len(text)
}
