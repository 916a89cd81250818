package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/BurntSushi/toml"
)

func TestEachSyntaxErrorHasItsOwnHint(t *testing.T) {
	const before, after = "[routes.a]\nin_flight = 1 # a comment\n", "\nto.z = { broker = 'r', queue = 'q' }\n[store]\n"
	for written, want := range map[string]string{
		`to.o = { otherwise = True }`:                "True is not a boolean: write otherwise = true",
		`ordered = no`:                               "write ordered = false",
		`to.o = { broker = "r" queue = "q" }`:        "a comma is missing after the value of broker: add one at column 22",
		`to.o = { create = true queue = "q" }`:       "a comma is missing after the value of create",
		"to.o = { broker = 'r'\n queue = 'q' }":      "a comma is missing after the value of broker",
		`ignore_from = ["a" "b"]`:                    "a comma is missing in the list of ignore_from",
		`to.o = { broker = "r"; queue = "q" }`:       "write a comma",
		`to.o = { broker = "r",, queue = "q" }`:      "a comma too many",
		`url: "nats://localhost"`:                    "url is followed by a colon, as in YAML or JSON: write url = …",
		`to.o = { "broker": "r" }`:                   "write broker = …",
		`from:`:                                      "from: is YAML",
		`- orders`:                                   "begins an entry in YAML",
		`classify = “g”`:                             "begins with “, which is not a straight quote",
		`classify = "g”`:                             "ends in a curly quote",
		`classify = "g`:                              `the string of classify has no closing "`,
		`classify = """g`:                            "never ends",
		`to.o = { broker = "r, queue = "q" }`:        `the string of broker has no closing "`,
		`to.o = { when = "id == "a"" }`:              "use single quotes inside",
		`to.o = { when = "id matches '\d'" }`:        "has a backslash",
		`to.o = { broker = "r", queue = "q"`:         "the { in column 8 is never closed: add }",
		`to.o = { broker = "r",`:                     "the { in column 8 is never closed",
		`ignore_from = ["a"`:                         "the [ in column 15 is never closed: add ]",
		`from = { subjects = ["a" }`:                 "the list of subjects has no closing ]",
		`from = { subjects = {"a"} }`:                "write a list as […]",
		`from = [broker = "r"]`:                      "write from = { … }",
		`ignore_from = ("a", "b")`:                   "square brackets",
		`ignore_from = "a", "b"`:                     "put them in brackets",
		`in_flight = 2`:                              "routes.a.in_flight is given twice, first on line 2",
		`to.o = { queue = "a", queue = "b" }`:        "routes.a.to.o.queue is given twice, first on line 3",
		`[routes.a]`:                                 "[routes.a] is given twice, first on line 1",
		`[routes.b`:                                  "write [routes.b]",
		`[routes.new orders]`:                        "write [routes.new-orders]",
		`[routes:b]`:                                 "write [routes.b]",
		`[routes.注文]`:                                `write [routes."注文"]`,
		`[routes.b] ordered = true`:                  "on a line of its own",
		`to.größe = {}`:                              `write "größe"`,
		`drain_timeout = 10s`:                        `write "10s"`,
		`drain_timeout = 10 seconds`:                 `write "10 seconds"`,
		`to.o = { subject = a.{subject}, key = "" }`: `write "a.{subject}"`,
		`retry.attempts = 1,000`:                     "write only its digits",
		`retry.attempts = 05`:                        "no zero in front",
		`classify = null`:                            "remove classify",
		`classify =`:                                 "classify has no value",
		`ordered`:                                    "write ordered = true",
		`ordered == true`:                            "with one =",
		`ordered true`:                               "ordered has no = after it",
		`drain timeout = "1s"`:                       "write drain_timeout",
		`ordered = true,`:                            "ends in a comma",
		`ordered = true, classify = "g"`:             "a line of its own",
		`ordered = true // why`:                      "write #",
		`// why`:                                     "write #",
		`to.o = { queue = "q" }}`:                    "this } closes nothing",
		"ordered\u200b = true":                       `invisible character, '\u200b'`,
		"classify = \"a\x1b[2Jb\"":                   `invisible character, '\x1b'`,
		"# a\x07":                                    `invisible character, '\a'`,
	} {
		for _, lineBreak := range []string{"\n", "\r\n"} {
			got := loadErrors(t, strings.ReplaceAll(before+written+after, "\n", lineBreak))
			if len(got) != 1 || got[0].Line != 3 || !strings.Contains(got[0].Text, want) || strings.ContainsFunc(got[0].Text+got[0].Excerpt, isInvisible) {
				t.Errorf("%q: want %s on line 3, got\n%v", written, want, got)
			}
		}
	}
}

func TestExcerpts(t *testing.T) {
	for line, want := range map[string]string{
		`url = "amqp://u:p@far.example:5672/v" # was "p2"`:      `url = "amqp://…@far.example:5672/v"`,
		`url = "${URL:-amqp://u:p@far.example}"`:                `url = "${URL:-amqp://…@far.example}"`,
		`url = "nats://localhost"` + "\n" + `pasword = "p"`:     `pasword = "…"`,
		`url = "nats://localhost"` + "\n" + `password = "${X}"`: `password = "${X}"`,
		`url: "amqp://u:p@localhost"`:                           `url: …`,
		`embedded = { dir = "d", listen = 4222 }`:               `embedded = { dir = "d", listen = 4222 }`,
	} {
		got := loadErrors(t, withBroker(line))
		equal(t, line, got[len(got)-1].Excerpt, want)
	}
}

func TestImpliedTableHasALine(t *testing.T) {
	equal(t, "excerpt", loadErrors(t, withTop("[route.a]; ordered = true"))[0].Excerpt, "[route.a]")
}

func TestErrorAtFindsTheLineOfAKey(t *testing.T) {
	plan := mustLoad(t, withTop(plainRoute))
	equal(t, "error", plan.ErrorAt("routes.a.to.o.queue", "is missing"),
		FileError{Path: plan.Path, Key: "routes.a.to.o.queue", Line: 7, Text: "is missing", Excerpt: strings.TrimSpace(toQueue)})
}

func TestEncodings(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(withRoute("# é"))) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	mustLoad(t, string(wide))
	got := loadErrors(t, withRoute("# \xe9"))
	equal(t, "Latin-1", got, FileErrors{{Path: got[0].Path, Line: 8, Text: "this line is not UTF-8 text: save the file as UTF-8"}})
}

func TestCasesFileShowsItsLines(t *testing.T) {
	plan := mustLoad(t, withTop(plainRoute))
	path := filepath.Join(t.TempDir(), "routes.test.toml")
	for content, want := range map[string]string{
		"expect.to = 'o'":                        "put it in brackets, as in [\"…\"]\n    3 | expect.to = 'o'",
		"expect.dropped = True":                  "write dropped = true\n    3 | expect.dropped = True",
		"expect.to = ['o']\npayload = 'private'": "(did you mean \"body\"?)\n    4 | payload = '…'",
		"to = ['o']":                             "move it to cases.c.expect",
	} {
		if err := os.WriteFile(path, []byte("[cases.c]\nroute = 'a'\n"+content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := LoadCases(path, plan); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %s, got\n%v", want, err)
		}
	}
}

// The outline must follow every valid file to its end, or an excerpt could show a secret.
// No slip of one character may show one either.
func TestOneWrongCharacterShowsNoSecret(t *testing.T) {
	const valid = `[brokers.r]
urls = [
  "amqp://u:hunter@localhost", # hunter
]
password = 'hunter'
[guests.g]
config = { name = "hunter", list = [{ key = """
hunter""" }], at = 1979-05-27 07:32:00 }
[routes.a]
to.o = { broker = "r", queue = "q" }
`
	for at := range len(valid) {
		if strings.Contains(valid[max(0, at-2):min(at+3, len(valid))], "#") {
			continue // Without its #, a comment is a key.
		}
		for _, slip := range []string{"", " ", `"`, "'", ",", "=", ":", "}", "]", "{", "[", `\`, "#", "é"} {
			text := valid[:at] + slip + valid[at+1:]
			_, err := toml.Decode(text, new(map[string]any))
			var shown string
			if _, refused := errors.AsType[toml.ParseError](err); refused {
				shown = syntaxError("", text, err).String()
			} else {
				o := readOutline(text, 0)
				equal(t, "the mistake in "+text, o.mistake, "")
				for line := range strings.Count(text, "\n") {
					shown += o.excerpt(line+1) + "\n"
				}
			}
			if strings.Contains(shown, "hun") || strings.Contains(shown, "ter\"") || strings.Contains(shown, "nter") {
				t.Errorf("%q shows %s", text[max(0, at-15):min(at+15, len(text))], shown)
			}
		}
	}
}
