package eval

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
)

// This file explains an expression that does not compile. It rewrites the habits of other
// languages, and offers the result only if that compiles.

// habit is something that people write, and what it is here.
type habit struct {
	// pattern's first group is the token to name. It is matched against text whose strings are blanked.
	pattern *regexp.Regexp
	// instead replaces that group, and can refer to later ones.
	instead string
	problem string
}

func newHabit(pattern, instead, problem string) habit {
	return habit{regexp.MustCompile(pattern), instead, problem}
}

// start is what comes before a word that is not a field's name.
const start = `(?:^|[^\w.])`

var habits = []habit{
	newHabit(`^\s*(\$?\{\{?\s*([^{}:]*?)\s*\}\}?)`, "$2", "has braces, which belong in an address"),
	newHabit(`(===)`, "==", "is not an operator"),
	newHabit(`(!==|<>)`, "!=", "is not an operator"),
	newHabit(`(=>)`, ">=", "is not an operator"),
	newHabit(`(=<)`, "<=", "is not an operator"),
	newHabit(`(=~)`, "matches", "is not an operator"),
	newHabit(`[^=!<>](=)(?:[^=]|$)`, "==", "does not compare"),
	newHabit(`[^&](&)[^&]`, "&&", "is not an operator"),
	newHabit(`[^|](\|)[^|]`, "||", "does not join conditions"),
	newHabit(`(?i)\s(is\s+not)\s`, "!=", "does not compare"),
	newHabit(`(?i)\s(is|eq|equals)\s`, "==", "does not compare"),
	newHabit(start+`(AND|And)\b`, "and", "must be in lower case"),
	newHabit(start+`(OR|Or)\b`, "or", "must be in lower case"),
	newHabit(start+`(NOT|Not)\b`, "not", "must be in lower case"),
	newHabit(start+`(IN|In)\b`, "in", "must be in lower case"),
	newHabit(start+`(True|TRUE)\b`, "true", "must be in lower case"),
	newHabit(start+`(False|FALSE)\b`, "false", "must be in lower case"),
	newHabit(start+`(null|NULL|None|undefined)\b`, "nil", "is called nil"),
	newHabit(`(?i)(\.starts_?with\(([^()]*)\))`, " startsWith $2", "is a method call, which text does not have"),
	newHabit(`(?i)(\.ends_?with\(([^()]*)\))`, " endsWith $2", "is a method call, which text does not have"),
	newHabit(`(?i)(\.(?:contains|includes)\(([^()]*)\))`, " contains $2", "is a method call, which text does not have"),
	newHabit(`(?i)(\.match(?:es)?\(([^()]*)\))`, " matches $2", "is a method call, which text does not have"),
	newHabit(`(\.get\(([^(),]*)\))`, "[$2]", "is a method call, which an object does not have"),
	newHabit(start+`((startsWith|endsWith|contains|matches)\(([^(),]*),\s*([^(),]*)\))`, "$3 $2 $4", "uses an operator as a function"),
	newHabit(`\s(startswith|starts_with|starts with)\s`, "startsWith", "is not an operator"),
	newHabit(`\s(endswith|ends_with|ends with)\s`, "endsWith", "is not an operator"),
	newHabit(`\sin\s*(\(([^()]*,[^()]*)\))`, "[$2]", "is not a list"),
	newHabit(`[<>=]\s*((\d+),(\d{3}))\b`, "$2$3", "has a comma"),
	newHabit(start+`(headers?\(([^(),]*)\))`, "headers[$2]", "is not a function"),
	newHabit(start+`(length|size)\(`, "len", "is not a function"),
	newHabit(start+`(header)[.\[]`, "headers", "is not a name"),
	newHabit(start+`((?:msg|message)\.(subject|id|headers|body))\b`, "$2", "has a prefix that is not needed"),
	newHabit(start+`(payload|data|msg|message|json|this|\$)[.\[]`, "body", "is not a name"),
	newHabit(start+`(routing_?[kK]ey|topic)\b`, "subject", "is not a name"),
}

var (
	stringLiteral = regexp.MustCompile(`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|` + "`[^`]*`")
	straighten    = strings.NewReplacer("“", `"`, "”", `"`, "‘", "'", "’", "'")
	declaration   = regexp.MustCompile(`(\blet\s+[\pL\w]+\s*)=`)
	lineBreaks    = regexp.MustCompile(`\s*\n\s*`)
	// misspeltNames are those that are worth suggesting. Text and death are too close to other words.
	misspeltNames = []string{"subject", "id", "headers", "body", "properties", "origin"}
	parkedOnly    = []string{"reason", "detail", "route", "attempts"}
)

// blankStrings keeps every position, so that a pattern finds nothing inside a string.
func blankStrings(source string) string {
	return stringLiteral.ReplaceAllStringFunc(source, func(literal string) string { return `"` + strings.Repeat("_", len(literal)-2) + `"` })
}

// quoted writes text in the quotes that the condition uses, since the other kind is around it in the file.
func quoted(source, text string) string {
	if strings.Contains(source, `"`) {
		return `"` + text + `"`
	}
	return "'" + text + "'"
}

// explain takes the error of an expression that does not compile.
func (u use) explain(source string, err error) error {
	const mostRepairs = 16
	meant, first := source, ""
	for range mostRepairs {
		repaired, problem := u.repair(meant)
		if problem == "" {
			break
		}
		if first == "" {
			first = problem
		}
		meant = repaired
		if _, err := u.compile(meant); err == nil && !hasHyphens(meant) {
			tree, _ := parse(meant) // It has compiled.
			return cmp.Or(checkMeaning(meant, tree), fmt.Errorf("%s: write %s", first, lineBreaks.ReplaceAllString(meant, " ")))
		}
	}
	located, ok := errors.AsType[*file.Error](err)
	_, syntaxErr := parse(source)
	switch {
	case u.unknownFunction(source) != "":
		return unavailableFunction(u.unknownFunction(source))
	case strings.Count(blankStrings(source), "(") != strings.Count(blankStrings(source), ")"):
		return errors.New("a parenthesis has no partner: add the missing ( or )")
	case strings.Count(blankStrings(source), "{") != strings.Count(blankStrings(source), "}"):
		return errors.New("a brace has no partner: add the missing { or }")
	case strings.ContainsAny(stringLiteral.ReplaceAllString(source, ""), `'"`):
		return errors.New("a string has no closing quote: add it")
	case ok && syntaxErr != nil && danglingOperator.MatchString(source):
		return fmt.Errorf("nothing follows `%s`, at column %d: add a value", strings.TrimSpace(danglingOperator.FindString(source)), located.Column+1)
	case ok && syntaxErr != nil && located.From < located.To && located.To <= len([]rune(source)):
		return fmt.Errorf("`%s` is not understood, at column %d: %s", string([]rune(source)[located.From:located.To]), located.Column+1, u.advice())
	case ok:
		// This drops the excerpt that expr draws under its errors.
		problem, _, _ := strings.Cut(located.Message, "\n")
		return fmt.Errorf("%s, at column %d: %s", problem, located.Column+1, u.advice())
	}
	return err
}

func (u use) advice() string {
	if u == asValue {
		return "compute a value from " + nameList + ", and write a text in quotes of its own"
	}
	return "compare subject, id, headers.NAME, properties.NAME or body.FIELD with ==, !=, <, >, in, contains, startsWith, endsWith or matches, " +
		"and join comparisons with and, or, not"
}

var (
	danglingOperator = regexp.MustCompile(`(?:[=!<>&|+*/-]+|\s(?:and|or|not|in))\s*$`)
	// hyphenated is a field whose name has hyphens. What follows a real minus is a number, a call or another field.
	hyphenated = regexp.MustCompile(`(\??\.)([A-Za-z_]\w*(?:-\w+)*-[A-Za-z_]\w*(?:-\w+)*)(?:[^\w.(\[?-]|$)|(\??\.)([A-Za-z_]\w*(?:-\w+)+)\.`)
	// afterComparison ends where a value is expected.
	afterComparison = regexp.MustCompile(`(?:[=!]=|contains|With|matches|in\s*\[[^\]]*)\s*$`)
	barePath        = regexp.MustCompile(`^[\w.*>-]+`)
)

// repair corrects one mistake, and says what it was. The problem is empty if it finds none.
func (u use) repair(source string) (repaired, problem string) {
	blanked := blankStrings(source)
	if i := strings.IndexAny(blanked, "“”‘’"); i >= 0 {
		return straighten.Replace(source), fmt.Sprintf("%c is a curly quote", []rune(blanked[i:])[0])
	}
	if repaired, problem := repairHyphens(source); problem != "" {
		return repaired, problem
	}
	blanked = declaration.ReplaceAllString(blanked, "$1 ") // Its = is no mistake.
	for _, h := range habits {
		if at := h.pattern.FindStringSubmatchIndex(blanked); at != nil {
			instead := h.pattern.ExpandString(nil, h.instead, source, at)
			return source[:at[2]] + string(instead) + source[at[3]:], "`" + source[at[2]:at[3]] + "` " + h.problem
		}
	}
	return u.repairName(source)
}

// repairHyphens is also needed for a condition that compiles: headers.message-id subtracts id.
func repairHyphens(source string) (repaired, problem string) {
	at := hyphenated.FindStringSubmatchIndex(blankStrings(source))
	if at == nil {
		return "", ""
	}
	if at[2] < 0 {
		at = at[4:]
	}
	name, before := source[at[4]:at[5]], source[:at[2]]
	if last := name[strings.LastIndex(name, "-")+1:]; strings.HasPrefix(source[at[5]:], ".") && (last == "body" || last == "headers" || last[0] <= '9') {
		return "", ""
	}
	if !endsInOperand.MatchString(before) {
		before += "#" // The element of a list.
	}
	return before + "[" + quoted(source, name) + "]" + source[at[5]:], fmt.Sprintf("the - in %s is a minus", name)
}

func hasHyphens(source string) bool {
	_, problem := repairHyphens(source)
	return problem != ""
}

var endsInOperand = regexp.MustCompile(`[\w\])#]$`)

// unknownName returns the first name that is not known, or nil.
func (u use) unknownName(source string) (unknown *ast.IdentifierNode) {
	tree, err := parse(source)
	if err != nil {
		return nil
	}
	declared := map[string]bool{}
	walk(tree, func(n ast.Node) {
		if let, ok := n.(*ast.VariableDeclaratorNode); ok {
			declared[let.Name] = true
		}
	})
	walk(tree, func(n ast.Node) {
		if name, ok := n.(*ast.IdentifierNode); ok && unknown == nil && !declared[name.Value] && !u.knows(name.Value) {
			unknown = name
		}
	})
	return unknown
}

func (u use) knows(name string) bool {
	_, isFunction := ownFunctions[name]
	return isFunction || readers[name] != nil && (u == asParkedCondition || !slices.Contains(parkedOnly, name))
}

// unknownFunction returns the first name that is not known, if that is called.
func (u use) unknownFunction(source string) string {
	if name := u.unknownName(source); name != nil && strings.Contains(source, name.Value+"(") {
		return name.Value
	}
	return ""
}

// repairName corrects the first name that is not known.
func (u use) repairName(source string) (repaired, problem string) {
	unknown := u.unknownName(source)
	if unknown == nil {
		return "", ""
	}
	at := len(string([]rune(source)[:unknown.Location().From]))
	before, name, problem := source[:at], unknown.Value, "unknown name "+unknown.Value
	after, found := strings.CutPrefix(source[at:], name)
	similar := slices.IndexFunc(misspeltNames, func(known string) bool {
		return levenshtein.ComputeDistance(strings.ToLower(name), known) <= len(known)/3
	})
	switch text := barePath.FindString(source[at:]); {
	case !found || strings.HasPrefix(after, "("):
		return "", ""
	case similar >= 0:
		return before + misspeltNames[similar] + after, problem
	case afterComparison.MatchString(before):
		return before + quoted(source, text) + source[at+len(text):], text + " is text, which needs quotes"
	case slices.Contains(parkedOnly, name):
		return before + "body." + name + after, name + " is a name only in a --where on parked messages (a field begins with body.)"
	case u == asValue && text == source:
		return quoted(source, text), problem + " (a field begins with body., and a text needs quotes of its own)"
	default:
		return before + "body." + name + after, problem + " (a field begins with body. and a header with headers.)"
	}
}

type visitor func(ast.Node)

func (v visitor) Visit(n *ast.Node) { v(*n) }

func walk(n ast.Node, visit visitor) { ast.Walk(&n, visit) }
