// Package completion completes a command line in bash, zsh and fish, from the parser's own model of the commands.
//
// It may import config and message.
package completion

import (
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// Verb is the hidden command with which the scripts ask for candidates, so they never go stale. Given none, they offer files.
const Verb = "__complete"

// Scripts has the script for each shell.
var Scripts = map[string]string{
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

// partialLine is what the words before the cursor have said.
type partialLine struct {
	command   *kong.Node
	arguments int
	// pendingFlag is the flag that waits for its value, if one does.
	pendingFlag *kong.Flag
	routesFile  string
}

// Complete returns what the last word could become.
func Complete(root *kong.Node, words []string) []string {
	if len(words) == 0 {
		return nil
	}
	line := partialLine{command: root, routesFile: "routes.toml"}
	for _, word := range words[:len(words)-1] {
		line.take(word)
	}
	last, prefix := words[len(words)-1], ""
	if name, value, ok := strings.Cut(last, "="); ok && (name == "" || name[0] == '-') {
		last = value
		if name != "" {
			prefix = name + "="
			line.take(name)
		}
		if line.pendingFlag == nil {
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

func (l *partialLine) take(word string) {
	switch {
	case word == "=": // bash makes three words of --flag=value
	case l.pendingFlag != nil:
		if l.pendingFlag.Name == "config" {
			l.routesFile = word
		}
		l.pendingFlag = nil
	case strings.HasPrefix(word, "-"):
		name, value, joined := strings.Cut(word, "=")
		for _, flag := range l.flags() {
			if !flag.IsBool() && (name == "--"+flag.Name || name == "-"+string(flag.Short)) {
				l.pendingFlag = flag
			}
		}
		if joined && l.pendingFlag != nil {
			l.take(value)
		}
	default:
		if i := slices.IndexFunc(l.command.Children, func(child *kong.Node) bool { return child.Name == word }); i >= 0 {
			l.command = l.command.Children[i]
		} else {
			l.arguments++
		}
	}
}

func (l *partialLine) flags() []*kong.Flag {
	command := l.command
	if command.DefaultCmd != nil {
		command = command.DefaultCmd
	}
	return slices.Concat(command.AllFlags(true)...)
}

func (l *partialLine) candidates(dashed bool) (words []string) {
	switch {
	case l.pendingFlag != nil:
		return l.values(l.pendingFlag.Value)
	case dashed:
		for _, flag := range l.flags() {
			words = append(words, "--"+flag.Name)
		}
	case l.arguments < len(l.command.Positional):
		return l.values(l.command.Positional[l.arguments])
	case l.arguments == 0:
		for _, child := range l.command.Children {
			words = append(words, child.Name)
		}
	}
	return words
}

func (l *partialLine) values(value *kong.Value) (words []string) {
	switch {
	case value.Enum != "":
		return value.EnumSlice()
	case value.Name == "reason":
		return message.ReasonNames()
	case value.Name == "route":
		if plan, err := config.Load(l.routesFile); err == nil { // a prompt is no place for the file's errors
			for _, route := range plan.All() {
				words = append(words, route.Rules.Name)
			}
		}
	}
	return words
}
