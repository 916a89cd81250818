package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/BurntSushi/toml"
)

// This file words the mistakes that an outline finds. Each fail method returns false.

// syntaxError explains why the parser refused the text.
func syntaxError(path, text string, err error) FileError {
	parseErr, _ := errors.AsType[toml.ParseError](err)
	line := max(parseErr.Position.Line, 1)
	o := readOutline(text, line)
	if o.mistake == "" {
		o.at, o.path = o.suspect[0], nil
		o.failElsewhere(parseErr.Message)
	}
	line = lineAt(text, o.mistakeAt)
	return FileError{Path: path, Line: line, Text: printable("not valid TOML: " + o.mistake), Excerpt: o.excerpt(line)}
}

func (o *outline) fail(format string, args ...any) bool {
	o.mistake, o.mistakeAt = fmt.Sprintf(format, args...), o.at
	// A character that cannot be seen is the real mistake, whatever it seems to be part of.
	word, _, _ := strings.Cut(strings.TrimLeft(o.restOfLine(), " \t"), " ")
	if i := strings.IndexFunc(word, isInvisible); i >= 0 {
		r, _ := utf8.DecodeRuneInString(word[i:])
		o.mistake = invisibleMistake(r)
	}
	return false
}

func isInvisible(r rune) bool { return !unicode.IsPrint(r) && r != '\t' }

func invisibleMistake(r rune) string {
	if r == '\r' {
		return "a line ends in a carriage return alone: save the file with LF or CRLF line endings"
	}
	return fmt.Sprintf("there is an invisible character, %+q: delete it, or type a plain space in its place", r)
}

func (o *outline) restOfLine() string {
	line, _, _ := strings.Cut(o.rest(), "\n")
	return strings.TrimSuffix(line, "\r")
}

// name is the key that is being read, as the user would type it.
func (o *outline) name() string { return o.path[max(len(o.path)-1, 0):].String() }

var (
	// parserExcerpt finds what the parser's messages quote from the file, which may be a secret.
	parserExcerpt = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\S*\d\S*`)
	nextKey       = regexp.MustCompile(`^[ \t]*([\w.-]+)[ \t]*=(?:[^=]|$)`)
	firstWord     = regexp.MustCompile(`^\s*[A-Za-z]*`)
	notInName     = regexp.MustCompile(`[^\pL\pM\pN_.-]+`)
)

// failElsewhere is for a mistake that the outline walked past.
func (o *outline) failElsewhere(parserMessage string) {
	line := o.restOfLine()
	o.mistakeAt = o.at + len(line)
	if i := strings.IndexFunc(line, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }); i >= 0 {
		r, _ := utf8.DecodeRuneInString(line[i:])
		o.mistake = invisibleMistake(r)
	} else if strings.HasPrefix(parserMessage, "Key '") { // These quote only a key.
		o.mistake = parserMessage + " Give each key and table once, and keep all the keys of a { … } table inside its braces"
	} else {
		o.mistake = parserExcerpt.ReplaceAllString(parserMessage, "…") + `: write key = "value"`
	}
}

func (o *outline) failTwice(first, second int) bool {
	o.at = second
	if slices.Equal(o.path, o.table) {
		return o.fail("[%s] is given twice, first on line %d: rename one, or put their keys under one heading", o.path, lineAt(o.text, first))
	}
	return o.fail("%s is given twice, first on line %d: remove one, or rename it", o.path, lineAt(o.text, first))
}

func (o *outline) failInHeader(start int, closer string) bool {
	o.at, o.path = start, nil
	written, _, closed := strings.Cut(strings.TrimLeft(o.restOfLine(), "["), "]")
	written, _, _ = strings.Cut(written, "#")
	first := firstWord.FindString(written)
	if nearest(strings.TrimSpace(first), []string{"brokers", "guests", "routes", "store", "http", "cases"}) == "" {
		return o.fail("a line that begins with [ is a heading, such as [routes.NAME]: begin a list on the line of its key")
	}
	meant := toml.Key{strings.TrimSpace(first)}
	for name := range strings.SplitSeq(notInName.ReplaceAllString(written[len(first):], "-"), ".") {
		if strings.Trim(name, "-") != "" {
			meant = append(meant, strings.Trim(name, "-"))
		}
	}
	o.path = toml.Key{"routes"} // A heading holds no secret.
	if !closed {
		return o.fail("the heading has no closing %s: write [%s]", closer, meant)
	}
	return o.fail("[%.80s] is not a heading, whose names are joined by dots, have no spaces, and need quotes if they are not ASCII: write [%s]", written, meant)
}

func (o *outline) failAfterHeader() bool {
	if hint := foreignSyntax(o.restOfLine()); hint != "" {
		return o.fail("%s", hint)
	}
	return o.fail("something follows [%s] on its line: end the line at the ], and put each key on a line of its own", o.table)
}

// foreignSyntax recognizes text from another language, or returns "".
func foreignSyntax(text string) string {
	for _, habit := range [][2]string{
		{"//", "// does not begin a comment: write #"},
		{"/*", "/* does not begin a comment: begin each line of the comment with #"},
		{";", "; neither begins a comment nor ends a line: write # for a comment, or remove it"},
		{"---", "--- is YAML: remove it, and write [headings] and key = value"},
		{"- ", `"- " begins an entry in YAML: write a list as key = ["a", "b"]`},
		{"```", "``` is Markdown: remove this line"},
		{"<<<<<<<", "<<<<<<< marks a merge conflict: resolve it"},
		{"}", "this } closes nothing: remove it"},
		{"]", "this ] closes nothing: remove it"},
	} {
		if strings.HasPrefix(strings.TrimLeft(text, " \t"), habit[0]) {
			return habit[1]
		}
	}
	return ""
}

func (o *outline) failInKey(start int, inline bool) bool {
	word := keyWord.FindString(o.rest())
	switch hint := foreignSyntax(o.text[start:]); {
	case inline && strings.HasPrefix(o.rest(), ","):
		return o.fail("there is a comma too many: remove it")
	case inline && strings.HasPrefix(o.rest(), "]"):
		return o.fail("a table that begins with { ends with ]: write }")
	case hint != "":
		return o.fail("%s", hint)
	case strings.HasPrefix(o.rest(), "{"):
		return o.fail("a { needs a key before it on the same line, and the file is not JSON: write key = { … }, or a [heading]")
	case strings.ContainsAny(word, curlyQuotes):
		return o.fail(`a key is in curly quotes: type straight ones ("), or none`)
	case word != "" && !notInName.MatchString(word):
		o.path = child(o.path, word)
		return o.fail("a name that is not ASCII needs quotes: write %q", word)
	default:
		return o.fail(`a key is missing, or has a character other than letters, digits, - and _: write key = "value", or begin a comment with #`)
	}
}

func (o *outline) failAfterKey(start int, inline bool) bool {
	written, rest := strings.TrimSpace(o.text[start:o.at]), o.restOfLine()
	isString := quotedString.MatchString(written)
	// What stands where a key belongs may be a pasted secret.
	if !isKnownKey(o.path[len(o.path)-1]) && !isOpen(o.path) {
		written, o.at = "key", start
	}
	switch hint := foreignSyntax(o.text[start:]); {
	case hint != "":
		return o.fail("%s", hint)
	case strings.HasPrefix(rest, "://"):
		o.at = start
		return o.fail(`a URL has no key: write url = "…"`)
	case strings.HasPrefix(rest, "=="):
		return o.fail("%s is followed by ==: write %[1]s = …, with one =", written)
	case strings.HasPrefix(rest, ":") && lineEnd.MatchString(rest[1:]) && !inline:
		return o.fail("%s: is YAML, and indentation means nothing here: write a heading such as [brokers.NAME] or [routes.NAME], or %[1]s = { … }", written)
	case strings.HasPrefix(rest, ":"):
		return o.fail("%s is followed by a colon, as in YAML or JSON: write %s = …", written, strings.Trim(written, `"`))
	case inline && isString:
		return o.fail("{ } holds keys with values, and %s has a string alone: write a list as […]", o.path[:len(o.path)-1])
	case lineEnd.MatchString(rest), strings.ContainsAny(rest[:1], ",}"):
		return o.fail("%s has no value: write %[1]s = true or %[1]s = \"…\", or begin a comment with #", written)
	case nextKey.MatchString(rest) && isOpen(o.path):
		return o.fail("a key has a space in it: write %s_%s", written, nextKey.FindStringSubmatch(rest)[1])
	default:
		return o.fail("%s has no = after it: write %[1]s = …, or begin a comment with #", written)
	}
}

const curlyQuotes = "“”„‘’«»`´"

var (
	booleanWords = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}
	onlyDigits   = regexp.MustCompile(`^\d+$`)
)

func (o *outline) failInValue() bool {
	name, line := o.name(), o.restOfLine()
	first, _ := utf8.DecodeRuneInString(line)
	switch {
	case first == '"' || first == '\'':
		return o.failInString(first)
	case strings.ContainsRune(curlyQuotes, first):
		return o.fail(`the value of %s begins with %c, which is not a straight quote: type " at both ends`, name, first)
	case first == ',':
		return o.fail("%s has a comma where a value belongs: add the value, or remove the comma", name)
	case first == '}' && strings.HasSuffix(strings.TrimRight(o.text[:o.at], " \t"), ","):
		return o.fail("the list of %s has no closing ]: add it before the }", name)
	case !bareValue.MatchString(line):
		return o.fail(`%s has no value: write one on the same line, such as %[1]s = "…", or remove the key`, name)
	}
	written := bareValue.FindString(line)
	word := strings.ToLower(cmp.Or(valueWord.FindString(line), written))
	value, isBoolean := booleanWords[word]
	shown := strings.Trim(shownValue(o.path, `"`+written+`"`), `"`)
	if isSecretLine(line) || written != strings.TrimSpace(line) && isURL(o.path, written) {
		shown = hidden
	}
	switch {
	case isBoolean && !looksSecret(name):
		return o.fail("%s is not a boolean: write %s = %t", line[:len(word)], name, value)
	case slices.Contains([]string{"null", "nil", "none", "~"}, word) && shown != hidden:
		return o.fail("there is no %s: remove %s", shown, name)
	case onlyDigits.MatchString(written) && shown != hidden:
		return o.fail("%s is not a number that TOML takes: write one of at most 18 digits, with no zero in front", shown)
	case strings.HasPrefix(written, "(") && strings.Contains(line, ")"):
		return o.fail(`a list goes in square brackets: write %s = ["a", "b"]`, name)
	case nextKey.MatchString(line) && strings.HasSuffix(strings.TrimRight(o.text[:o.at], " \t"), "["):
		return o.fail("[ ] holds a list, and keys with values go in braces: write %s = { … }", name)
	case strings.ContainsAny(shown, `"\`) && !strings.Contains(shown, "'"):
		return o.fail("the value of %s needs quotes around all of it: write '%s'", name, shown)
	default:
		return o.fail("the value of %s needs quotes: write %q", name, shown)
	}
}

func (o *outline) failInString(quote rune) bool {
	written, triple := quotedString.FindString(o.rest()), strings.Repeat(string(quote), 3)
	control := strings.IndexFunc(written, func(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' })
	switch {
	case strings.HasPrefix(o.rest(), triple) && len(written) == 2:
		return o.fail("the string of %s begins with %s and never ends: add the closing %[2]s", o.name(), triple)
	case written == "" && strings.ContainsAny(o.restOfLine(), curlyQuotes):
		return o.fail("the string of %s ends in a curly quote: type a straight %c", o.name(), quote)
	case written == "":
		return o.fail("the string of %s has no closing %c on its line: add it, or use %s at both ends for several lines", o.name(), quote, triple)
	case control >= 0 && !strings.Contains(written, `\`):
		return o.fail("%s", invisibleMistake(rune(written[control])))
	default:
		return o.fail(`the string of %s has a backslash, which begins an escape in "double" quotes: use 'single' quotes, or write \\`, o.name())
	}
}

// quoteMistake explains text that directly follows a string, or returns "".
func (o *outline) quoteMistake() string {
	quote, rest := o.text[o.at-1:o.at], o.restOfLine()
	start, end := lineBounds(o.text, lineAt(o.text, o.at))
	switch line := o.text[start:end]; {
	case quote != `"` && quote != "'", strings.ContainsAny(rest[:min(1, len(rest))], " \t,;]}"), rest == "":
		return ""
	case strings.Count(line, quote)%2 == 1 && strings.ContainsAny(line, curlyQuotes):
		return fmt.Sprintf("the string of %s ends in a curly quote: type a straight %s", o.name(), quote)
	case strings.Count(line, quote)%2 == 1:
		return fmt.Sprintf("the string of %s has no closing %s, or has one inside it: add the missing one, or put the string in the other kind of quotes", o.name(), quote)
	case nextKey.MatchString(rest):
		return ""
	case quote == `"`:
		return fmt.Sprintf(`the string of %s has " inside it, which ends it: use single quotes inside, as in "body.region == 'eu'"`, o.name())
	default:
		return fmt.Sprintf(`the string of %s has ' inside it, which ends it: use double quotes around it, as in "body.region == 'eu'"`, o.name())
	}
}

func (o *outline) failAfterValue() bool {
	rest := strings.TrimLeft(o.restOfLine(), " \t")
	more, comma := strings.CutPrefix(rest, ",")
	switch hint := cmp.Or(o.quoteMistake(), foreignSyntax(rest)); {
	case hint != "":
		return o.fail("%s", hint)
	case comma && lineEnd.MatchString(more):
		return o.fail("the line of %s ends in a comma, which belongs only inside { } and [ ]: remove it", o.name())
	case comma && onlyDigits.MatchString(valueWord.FindString(more)):
		return o.fail("the number of %s has a comma: write only its digits", o.name())
	case nextKey.MatchString(more):
		return o.fail("another key follows %s on its line: put each on a line of its own, with no comma", o.name())
	case comma:
		return o.fail(`%s has several values: put them in brackets, as in %[1]s = ["a", "b"]`, o.name())
	default:
		return o.fail("something follows the value of %s: move it inside the quotes, or begin a comment with #", o.name())
	}
}

func (o *outline) failUnclosed(opened int, closer string) bool {
	o.at = opened
	return o.fail("the %c in column %d is never closed: add %s after its last value", o.text[opened], columnAt(o.text, opened), closer)
}

// failBetweenMembers takes the end of the last value.
func (o *outline) failBetweenMembers(end int, closer string) bool {
	next := o.restOfLine()
	o.at = end
	switch hint := o.quoteMistake(); {
	case hint != "":
		return o.fail("%s", hint)
	case strings.HasPrefix(next, "}"):
		return o.fail("the list of %s has no closing ]: add it before the }", o.name())
	case strings.HasPrefix(next, "]"):
		return o.fail("a table that begins with { ends with ]: write }")
	case strings.HasPrefix(next, ";"):
		return o.fail("a semicolon follows the value of %s: write a comma", o.name())
	case closer == "]":
		return o.fail("a comma is missing in the list of %s: add one at column %d", o.name(), columnAt(o.text, end))
	default:
		return o.fail("a comma is missing after the value of %s: add one at column %d", o.name(), columnAt(o.text, end))
	}
}
