package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// completeVerb is how the scripts ask for candidates, so they never go stale. Given none, they offer files.
const completeVerb = "__complete"

var completionScripts = map[string]string{
	"bash": `_router() {
	local word
	COMPREPLY=()
	while IFS= read -r word; do
		COMPREPLY+=("$word")
	done < <("${COMP_WORDS[0]/#\~/$HOME}" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _router router
`,
	"zsh": `#compdef router
_router() {
	local -a found
	found=(${(f)"$(${~words[1]} __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
	if (($#found)); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _router ]]; then _router; else compdef _router router; fi
`,
	"fish": `function __router_complete
	set -l words (commandline -opc)
	set -l current (commandline -ct)
	set -l found ($words[1] __complete $words[2..] "$current" 2>/dev/null)
	if set -q found[1]
		printf '%s\n' $found
	else
		__fish_complete_path "$current"
	end
end
complete -c router -f -a '(__router_complete)'
`,
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (c completionCommand) Run() error {
	_, err := fmt.Print(completionScripts[c.Shell])
	return err
}

// typed is how far a command line has come.
type typed struct {
	command   *kong.Node
	arguments int
	// open is the flag that waits for its value, if one does.
	open   *kong.Flag
	routes string
}

// complete returns what the last word could become.
func complete(root *kong.Node, words []string) []string {
	if len(words) == 0 {
		return nil
	}
	line := typed{command: root, routes: "routes.toml"}
	for _, word := range words[:len(words)-1] {
		line.take(word)
	}
	last, prefix := words[len(words)-1], ""
	if name, value, ok := strings.Cut(last, "="); ok && (name == "" || name[0] == '-') {
		if last = value; name != "" {
			prefix = name + "="
			line.take(name)
		}
		if line.open == nil {
			return nil
		}
	}
	var found []string
	for _, word := range line.candidates(strings.HasPrefix(last, "-")) {
		if strings.HasPrefix(word, last) {
			found = append(found, prefix+word)
		}
	}
	return found
}

func (t *typed) take(word string) {
	switch {
	case word == "=": // bash makes three words of --flag=value
	case t.open != nil:
		if t.open.Name == "config" {
			t.routes = word
		}
		t.open = nil
	case strings.HasPrefix(word, "-"):
		name, value, joined := strings.Cut(word, "=")
		for _, flag := range t.flags() {
			if !flag.IsBool() && (name == "--"+flag.Name || name == "-"+string(flag.Short)) {
				t.open = flag
			}
		}
		if joined && t.open != nil {
			t.take(value)
		}
	default:
		if i := slices.IndexFunc(t.command.Children, func(child *kong.Node) bool { return child.Name == word }); i >= 0 {
			t.command = t.command.Children[i]
		} else {
			t.arguments++
		}
	}
}

func (t *typed) flags() []*kong.Flag {
	command := t.command
	if command.DefaultCmd != nil {
		command = command.DefaultCmd
	}
	return slices.Concat(command.AllFlags(true)...)
}

func (t *typed) candidates(dashed bool) (words []string) {
	switch {
	case t.open != nil:
		return t.values(t.open.Value)
	case dashed:
		for _, flag := range t.flags() {
			words = append(words, "--"+flag.Name)
		}
	case t.arguments < len(t.command.Positional):
		return t.values(t.command.Positional[t.arguments])
	case t.arguments == 0:
		for _, child := range t.command.Children {
			words = append(words, child.Name)
		}
	}
	return words
}

func (t *typed) values(value *kong.Value) (words []string) {
	switch {
	case value.Enum != "":
		return value.EnumSlice()
	case value.Name == "reason":
		return message.ReasonNames()
	case value.Name == "route":
		if plan, err := config.Load(t.routes); err == nil { // a prompt is no place for the file's mistakes
			for _, route := range plan.Routes {
				words = append(words, route.Rules.Name)
			}
		}
	}
	return words
}
