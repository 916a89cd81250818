package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"wasmrouter/cmd/router/internal/completion"
	"wasmrouter/test/docs"
)

// exit is how a test stops the parser after --help or --version.
type exit struct{}

// parses checks each call of the router in a script, and returns how many there are.
func parses(t *testing.T, where, script string) int {
	t.Helper()
	calls := docs.Calls(t, script, "router")
	for _, args := range calls {
		func() {
			defer func() {
				if r := recover(); r != nil && r != (exit{}) {
					panic(r)
				}
			}()
			parser := newParser(t.Context())
			parser.Stdout, parser.Exit = t.Output(), func(int) { panic(exit{}) }
			if _, err := parser.Parse(args); err != nil {
				t.Errorf("%s: router %s: %v", where, strings.Join(args, " "), err)
			}
		}()
	}
	return len(calls)
}

func TestDocumentedCommandsParse(t *testing.T) {
	checked := 0
	for _, page := range docs.Pages(t, "../..") {
		for _, block := range page.Blocks {
			checked += parses(t, block.At, block.Script())
		}
	}
	if checked == 0 {
		t.Error("no command was found")
	}
}

func TestUnitCommandsParse(t *testing.T) {
	unit, err := os.ReadFile("../../deploy/router.service")
	if err != nil {
		t.Fatal(err)
	}
	checked := 0
	for line := range strings.Lines(string(unit)) {
		if key, command, _ := strings.Cut(line, "="); strings.HasPrefix(key, "Exec") {
			checked += parses(t, key, command)
		}
	}
	if checked != 2 {
		t.Errorf("the unit calls the router %d times, want run and check", checked)
	}
}

func TestEveryCommandHasExamples(t *testing.T) {
	var check func(command *kong.Node)
	check = func(command *kong.Node) {
		if path := command.Path(); parses(t, "help for "+path, strings.Join(examples[path], "\n")) == 0 {
			t.Errorf("examples has none for %q", path)
		}
		for _, child := range command.Children {
			check(child)
		}
	}
	check(newParser(t.Context()).Model.Node)
}

func TestComplete(t *testing.T) {
	for line, want := range map[string]string{
		"pa":                                   "parked pause",
		"parked ":                              "summary list show export import edit purge",
		"parked --ro":                          "--route",
		"-c x.toml guest n":                    "new",
		"guest new dir --lang ":                "go rust",
		"guest new dir --lang=r":               "--lang=rust",
		"guest new dir --lang =":               "go rust",
		"guest new dir --lang = r":             "rust",
		"guest new ":                           "",
		"run -c ":                              "",
		"run --nonsense=":                      "",
		"check --live --j":                     "--json",
		"redrive --reason unr":                 "unroutable",
		"completion ":                          "bash zsh fish",
		"pause -c ../../routes.toml or":        "orders",
		"--config=../../routes.toml resume or": "orders",
		"pause -c ../../routes.toml orders ":   "",
		"pause -c missing.toml ":               "",
	} {
		if got := completion.Complete(newParser(t.Context()).Model.Node, strings.Split(line, " ")); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}
