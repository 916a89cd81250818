package main

import (
	"strings"
	"testing"
)

func TestAMistypedCommandLineSaysWhatToType(t *testing.T) {
	for line, want := range map[string]string{
		"tial":                              "did you mean router tail ROUTE?",
		"launch":                            "(known: run, check,",
		"-v":                                "did you mean router --version?",
		"parked list --limit -1":            `"-1" is not a whole number`,
		"parked list --limit":               "write a value after it",
		"guest run g.wasm --attempts x":     "write only digits",
		"guest run g.wasm --attempts 70000": "write at most 65535",
		"stauts":                            `did you mean "status"?`,
		"-c x.toml relaod":                  `did you mean "reload"?`,
		"start":                             "did you mean router run?",
		"help":                              "did you mean router --help?",
		"run prod.toml":                     "write -c prod.toml",
		"run -config prod.toml":             "did you mean --config?",
		"check live":                        "did you mean --live?",
		"parked lsit":                       `did you mean "list"?`,
		"parked orders":                     "write --route orders",
		"parked 42":                         "router parked show 42",
		"parked --id p4242":                 `"p4242" is not a whole number: write only digits, such as 4242`,
		"parked show #7":                    "such as 7",
		"parked list --limit ten":           "write only digits",
		"redrive orders":                    "did you mean --route orders?",
		"redrive 42":                        "did you mean --id 42?",
		"redrive --all --rate 50/s":         "with no unit",
		"redrive --all --rate NaN":          "is not a number",
		"redrive --where body.a > 1":        "needs quotes",
		"redrive --all --dryrun":            `"--dry-run"`,
		"pause":                             "for example: router pause orders",
		"pause --route orders":              "for example: router pause orders",
		"pause a b":                         "for example: router pause orders",
		"guest run g.wasm --timeout 100":    "its unit",
	} {
		parser, args := newParser(t.Context()), strings.Fields(line)
		_, err := parser.Parse(args)
		if err == nil {
			t.Errorf("router %s parses", line)
		} else if got := explainUsage(parser.Model.Node, args, err).Error(); !strings.Contains(got, want) {
			t.Errorf("router %s: no %q in:\n%s", line, want, got)
		}
	}
}

func TestALongCellIsCutWithAMark(t *testing.T) {
	for text, want := range map[string]string{"": "", "größe": "größe", "größer": "größ…", "a\tbcd": `a\tb…`} {
		if got := cell(text, 5); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
