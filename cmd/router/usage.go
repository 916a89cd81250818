package main

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/alecthomas/kong"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/config"
)

// otherNames has what to type for words that other programs have as commands.
var otherNames = map[string]string{
	"help": "--help", "version": "--version", "start": "run", "serve": "run", "validate": "check", "lint": "check",
	"stop": "pause ROUTE", "unpause": "resume ROUTE", "restart": "reload", "routes": "status", "retry": "redrive", "dlq": "parked",
	"list": "parked list", "show": "parked show ID", "export": "parked export", "purge": "parked purge",
	"tail": "tail ROUTE", "watch": "status --watch", "-v": "--version", "-V": "--version",
}

// otherName looks a word up in otherNames, with its letters in any order.
func otherName(word string) string {
	letters := func(s string) []rune { return slices.Sorted(slices.Values([]rune(s))) }
	for name, command := range otherNames {
		if slices.Equal(letters(name), letters(word)) {
			return command
		}
	}
	return ""
}

// explainUsage says what to type in place of a command line that does not parse.
func explainUsage(root *kong.Node, args []string, err error) error {
	command, stray := findStrayWord(root, args)
	path := strings.TrimSpace("router " + command.Path())
	if stray != "" {
		return admin.Usagef("%s\nsee %s --help", explainStrayWord(command, stray), path)
	}
	return admin.Usagef("%w\nfor example: %s\nsee %s --help", err, examples[command.Path()][0], path)
}

// findStrayWord returns the command that args name, and the first word that is none of its commands, arguments or flags' values.
func findStrayWord(command *kong.Node, args []string) (*kong.Node, string) {
	positionals := 0
	for i := 0; i < len(args); i++ {
		word := args[i]
		child := slices.IndexFunc(command.Children, func(c *kong.Node) bool { return c.Name == word })
		switch {
		case strings.HasPrefix(word, "-"):
			name, _, hasValue := strings.Cut(word, "=")
			flag := findFlag(command, name)
			if flag == nil && (findFlag(command, "-"+name) != nil || command.Parent == nil && otherName(word) != "") {
				return command, word // a long flag with one dash, or another program's
			}
			if flag == nil {
				return command, "" // the parser suggests a flag
			}
			if !hasValue && !flag.IsBool() {
				i++
			}
		case child >= 0:
			command = command.Children[child]
		case positionals < len(command.Positional):
			positionals++
		default:
			return command, word
		}
	}
	return command, ""
}

func findFlag(command *kong.Node, word string) *kong.Flag {
	if command.DefaultCmd != nil {
		command = command.DefaultCmd
	}
	for _, flag := range slices.Concat(command.AllFlags(false)...) {
		if word == "--"+flag.Name || word == "-"+string(flag.Short) {
			return flag
		}
	}
	return nil
}

func explainStrayWord(command *kong.Node, word string) string {
	var names []string
	for _, child := range command.Children {
		names = append(names, child.Name)
	}
	_, notNumber := strconv.ParseUint(word, 10, 64)
	unexpected := fmt.Sprintf("unexpected argument %q", word)
	switch {
	case command.Parent == nil && otherName(word) != "":
		return fmt.Sprintf("there is no command %q (did you mean router %s?)", word, otherName(word))
	case strings.HasPrefix(word, "-"):
		return fmt.Sprintf("unknown flag %s (did you mean -%s?)", word, word)
	case strings.Contains(word, "://"): // it may hold a password
		return "unexpected URL: write it after its flag, such as --from or --to in router move"
	case strings.HasSuffix(word, ".toml"):
		return fmt.Sprintf("%s: to name the routes file, write -c %s", unexpected, word)
	case command.Path() == "parked" && notNumber == nil:
		return fmt.Sprintf("%s (did you mean router parked show %s?)", unexpected, word)
	case command.Path() == "parked":
		return fmt.Sprintf("there is no command %q%s; for a route, write --route %s", word, config.Suggest(word, names), word)
	case len(names) > 0:
		return fmt.Sprintf("there is no command %q%s", word, config.Suggest(word, names))
	case findFlag(command, "--"+word) != nil:
		return fmt.Sprintf("%s (did you mean --%s?)", unexpected, word)
	case findFlag(command, "--route") != nil && notNumber == nil:
		return fmt.Sprintf("%s (did you mean --id %s?)", unexpected, word)
	case findFlag(command, "--route") != nil:
		return fmt.Sprintf("%s (did you mean --route %s? A value with spaces needs quotes.)", unexpected, word)
	}
	return fmt.Sprintf("%s\nfor example: %s", unexpected, examples[command.Path()][0])
}

// valueMappers read numbers and durations, with errors that say what to type.
func valueMappers() []kong.Option {
	return []kong.Option{
		kong.KindMapper(reflect.Uint8, textMapper(wholeUpTo(math.MaxUint8))),
		kong.KindMapper(reflect.Uint16, textMapper(wholeUpTo(math.MaxUint16))),
		kong.KindMapper(reflect.Uint32, textMapper(wholeUpTo(math.MaxUint32))),
		kong.KindMapper(reflect.Uint64, textMapper(wholeUpTo(math.MaxUint64))),
		kong.KindMapper(reflect.Float64, textMapper(parseNumber)),
		kong.TypeMapper(reflect.TypeFor[time.Duration](), textMapper(parseDuration)),
	}
}

func textMapper[T any](parse func(string) (T, error)) kong.MapperFunc {
	return func(ctx *kong.DecodeContext, target reflect.Value) error {
		// PopValue would take a negative number for a flag.
		token := ctx.Scan.Pop()
		if token.IsEOL() {
			return errors.New("write a value after it")
		}
		value, err := parse(fmt.Sprint(token.Value))
		target.Set(reflect.ValueOf(value).Convert(target.Type()))
		return err
	}
}

// digitsIn returns the number that text has among other characters, or else example.
func digitsIn(text, example string) string {
	runs := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsDigit(r) })
	if len(runs) == 1 && runs[0] != text {
		return runs[0]
	}
	return example
}

func wholeUpTo(most uint64) func(string) (uint64, error) {
	return func(text string) (uint64, error) {
		n, err := strconv.ParseUint(text, 10, 64)
		switch {
		case n > most || errors.Is(err, strconv.ErrRange):
			return 0, fmt.Errorf("%s is too large: write at most %d", text, most)
		case err != nil:
			return 0, fmt.Errorf("%q is not a whole number: write only digits, such as %s", text, digitsIn(text, "42"))
		}
		return n, nil
	}
}

func parseNumber(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
		return 0, fmt.Errorf("%q is not a number: write it with no unit, such as 200 or 0.5", text)
	}
	return n, nil
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration: write a number and its unit, such as 500ms or 2s", text)
	}
	return d, nil
}
