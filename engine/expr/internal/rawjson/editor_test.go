package rawjson

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// tree is a document as encoding/json reads it token by token. It keeps order and repeated keys, and how each token was spelled.
type tree struct {
	// token is a scalar as it was spelled, or an opening bracket.
	token string
	items []treeItem
}

type treeItem struct {
	name, spelling string
	value          tree
}

func readTree(text string) tree {
	if strings.TrimSpace(text) == "" {
		return tree{token: "null"}
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	next := func() (json.Token, string) {
		start := decoder.InputOffset()
		token, _ := decoder.Token()
		return token, strings.TrimLeft(text[start:decoder.InputOffset()], " \t\r\n,:")
	}
	var read func() tree
	read = func() (t tree) {
		_, t.token = next()
		if t.token != "{" && t.token != "[" {
			return t
		}
		for decoder.More() {
			var item treeItem
			if t.token == "{" {
				name, spelling := next()
				item.name, item.spelling = name.(string), spelling
			}
			item.value = read()
			t.items = append(t.items, item)
		}
		next()
		return t
	}
	return read()
}

func (t tree) String() string {
	var items []string
	for _, item := range t.items {
		items = append(items, item.spelling+":"+item.value.String())
	}
	return t.token + strings.Join(items, ",") + ";"
}

func (s Step) picks(index int, item treeItem) bool {
	return s.Kind == Each || s.Kind == ByPosition && s.Position == index || s.Kind == ByName && s.Name == item.name
}

// gone marks what is removed until all edits are made, so that positions keep their meaning.
const gone = "gone"

// edit is the model. It makes one edit, and reports whether the path fits.
func (t *tree) edit(path []Step, action Action, value string) bool {
	switch {
	case len(path) == 0 && action == Set:
		*t = readTree(value)
		return true
	case len(path) == 0:
		*t = tree{token: gone}
		return true
	case t.token == gone:
		return true
	}
	step := path[0]
	list := slices.IndexFunc(path, func(s Step) bool { return s.Kind != ByName })
	needsElement := action == Set && list >= 0 && path[list].Kind == ByPosition
	creates := action == Set && list < 0
	switch {
	case t.token == "null" && creates:
		t.token = "{"
	case t.token == "null":
		return !needsElement
	case step.Kind == ByName && t.token != "{", step.Kind != ByName && t.token != "[":
		return false
	}
	found, fits := false, true
	for i := range t.items {
		if step.picks(i, t.items[i]) {
			found = true
			fits = t.items[i].value.edit(path[1:], action, value) && fits
		}
	}
	if !found && creates {
		t.items = append(t.items, treeItem{step.Name, quoteName(step.Name), tree{token: "null"}})
		return t.items[len(t.items)-1].value.edit(path[1:], action, value)
	}
	return fits && (found || !needsElement)
}

func (t *tree) dropGone() {
	t.items = slices.DeleteFunc(t.items, func(item treeItem) bool { return item.value.token == gone })
	for i := range t.items {
		t.items[i].value.dropGone()
	}
}

// checkEditor compares the editor with the model, which makes the edits one by one.
func checkEditor(t rapid.TB, text string, edits []Edit, values []Value) {
	editor, err := NewEditor(edits)
	if err != nil {
		t.Fatal(err)
	}
	got, err := editor.Apply(text, values, 1<<30)

	// Sets go first. What a short path removes is no obstacle to a longer one.
	want, fits := readTree(text), true
	removals := slices.DeleteFunc(slices.Clone(edits), func(e Edit) bool { return e.Action == Set })
	slices.SortStableFunc(removals, func(a, b Edit) int { return len(a.Path) - len(b.Path) })
	for i, e := range edits {
		if e.Action == Set {
			fits = want.edit(e.Path, Set, string(values[i])) && fits
		}
	}
	for _, e := range removals {
		fits = want.edit(e.Path, Remove, "") && fits
	}
	want.dropGone()

	if _, isPathError := errors.AsType[*PathError](err); isPathError == fits {
		t.Fatalf("%q with %v: got %q and %v, but the model's paths fit: %t", text, edits, got, err, fits)
	}
	if err != nil {
		return
	}
	if got == nil {
		got = []byte(text)
	} else if !json.Valid(got) {
		t.Fatalf("%q with %v gives %q, which is not JSON", text, edits, got)
	}
	if result := readTree(string(got)); result.String() != want.String() {
		t.Fatalf("%q with %v gives %q:\n got %s\nwant %s", text, edits, got, result, want)
	}
	if len(removals) == len(edits) && !isSubsequence(string(got), text) {
		t.Fatalf("%q with %v gives %q, which has bytes that were not there", text, edits, got)
	}
	checkUntouched(t, text, string(got), edits)
}

func isSubsequence(part, whole string) bool {
	for i := range len(whole) {
		if part != "" && part[0] == whole[i] {
			part = part[1:]
		}
	}
	return part == ""
}

// checkUntouched looks for the white space around the document, and the very bytes of each member that no path names.
func checkUntouched(t rapid.TB, before, after string, edits []Edit) {
	lead, trail, _ := strings.Cut(before, strings.TrimSpace(before))
	if strings.TrimSpace(before) != "" && (!strings.HasPrefix(after, lead) || !strings.HasSuffix(after, trail)) {
		t.Fatalf("%q became %q, without the white space around it", before, after)
	}
	var old, edited map[string]json.RawMessage
	if json.Unmarshal([]byte(before), &old) != nil || json.Unmarshal([]byte(after), &edited) != nil {
		return
	}
	for name, value := range old {
		named := slices.ContainsFunc(edits, func(e Edit) bool { return e.Path[0].Name == name })
		if !named && !reflect.DeepEqual(value, edited[name]) {
			t.Fatalf("%q became %q, in which %q changed", before, after, name)
		}
	}
}

var (
	names     = []string{"a", "b", "é"}
	spellings = []string{`"a"`, `"a"`, `"\u0061"`, `"b"`, `"é"`, `"\u00E9"`, `"A"`, `"a\\"`}
	scalars   = []string{"null", "null", "null", "1.50", "-0e+1", "true", `"]}\",\\"`, "12345678901234567890"}
)

func drawSpace(t *rapid.T) string {
	return rapid.SampledFrom([]string{"", "", " ", "\r\n\t"}).Draw(t, "space")
}

// drawDocument mostly follows a shape, which has the opening bracket at each depth, so that most paths fit.
func drawDocument(t *rapid.T, shape string) string {
	if shape == "" || rapid.IntRange(0, 11).Draw(t, "stop") == 11 {
		return rapid.SampledFrom(scalars).Draw(t, "scalar")
	}
	items := make([]string, rapid.IntRange(0, 4).Draw(t, "items"))
	for i := range items {
		if shape[0] == '{' {
			items[i] = drawSpace(t) + rapid.SampledFrom(spellings).Draw(t, "key") + drawSpace(t) + ":"
		}
		items[i] += drawSpace(t) + drawDocument(t, shape[1:]) + drawSpace(t)
	}
	return shape[:1] + strings.Join(items, ",") + drawSpace(t) + map[byte]string{'{': "}", '[': "]"}[shape[0]]
}

func drawPath(t *rapid.T, shape string) []Step {
	path := make([]Step, rapid.IntRange(1, len(shape)).Draw(t, "steps"))
	for i := range path {
		if isObject := shape[i] == '{'; isObject != (rapid.IntRange(0, 19).Draw(t, "misfit") == 19) {
			path[i] = Step{Name: rapid.SampledFrom(names).Draw(t, "name")}
		} else {
			path[i] = rapid.SampledFrom([]Step{{Kind: Each}, {Kind: Each}, {Kind: ByPosition}, {Kind: ByPosition, Position: 1}}).Draw(t, "element")
		}
	}
	return path
}

func agreesWithModel(t *rapid.T) {
	shape := rapid.SampledFrom([]string{"{", "{{", "{{{", "{[{", "[{{", "{[[", "{[{["}).Draw(t, "shape")
	var edits []Edit
	var values []Value
	for range rapid.IntRange(1, 5).Draw(t, "edits") {
		e := Edit{drawPath(t, shape), rapid.SampledFrom([]Action{Remove, Set}).Draw(t, "action")}
		if !slices.ContainsFunc(edits, func(other Edit) bool { return Conflict(e, other) }) {
			edits, values = append(edits, e), append(values, Value(drawDocument(t, shape[len(e.Path):])))
		}
	}
	checkEditor(t, drawSpace(t)+drawDocument(t, shape)+drawSpace(t), edits, values)
}

func TestEditorAgreesWithDecodingAndEncoding(t *testing.T) {
	for range 30 { // Each check draws 100 cases, and prints its seed if one fails.
		rapid.Check(t, agreesWithModel)
	}
}

// stepsOf reads a path of one-byte steps: a digit is a position, * is every element, and anything else is a name.
func stepsOf(path string) (steps []Step) {
	for _, c := range path {
		switch {
		case c == '*':
			steps = append(steps, Step{Kind: Each})
		case '0' <= c && c <= '9':
			steps = append(steps, Step{Kind: ByPosition, Position: int(c - '0')})
		default:
			steps = append(steps, Step{Name: string(c)})
		}
	}
	return steps
}

func FuzzEditor(f *testing.F) {
	f.Add(` {"a":1, "\u0061":2, "b":[{"c":null}, {}]} `, "a", "b*c")
	f.Add(`[[1, 2], null, [{"\ud800": "\""}]]`, "*1", "20\ufffd")
	f.Add("", "a", "bc")
	f.Fuzz(func(t *testing.T, text, remove, set string) {
		edits := []Edit{{stepsOf(remove), Remove}, {stepsOf(set), Set}}
		if _, err := Parse([]byte(text)); err != nil && text != "" || remove == "" || set == "" || len(remove+set) > 16 || Conflict(edits[0], edits[1]) {
			t.Skip()
		}
		checkEditor(t, text, edits, []Value{"", `{"a": [0]}`})
		checkEditor(t, text, edits[:1], nil)
	})
}

func TestEditorKeepsTheLayout(t *testing.T) {
	for _, c := range []struct{ text, remove, set, want string }{
		{"{\n  \"a\": 1,\n  \"b\": 2.0\n}\n", "a", "", "{\n  \"b\": 2.0\n}\n"},
		{"{\n  \"a\": 1,\n  \"b\": 2.0\n}\n", "b", "", "{\n  \"a\": 1\n}\n"},
		{`{ "a" : 1 , "b" : 2 , "c" : 3 }`, "b", "c", `{ "a" : 1 , "c" : 7 }`},
		{`{ "a": 1, "\u0061": 2 }`, "a", "bc", `{ "b":{"c":7} }`},
		{`{"a": {"b": 1}, "a": {"b": 2, "b": 3}}`, "", "ab", `{"a": {"b": 7}, "a": {"b": 7, "b": 7}}`},
		{`[0, 1, 2]`, "0", "1", `[7, 2]`},
		{`{"a": 7, "b": null}`, "bc", "a", ""},
	} {
		edits := slices.DeleteFunc([]Edit{{stepsOf(c.remove), Remove}, {stepsOf(c.set), Set}}, func(e Edit) bool { return e.Path == nil })
		editor, _ := NewEditor(edits)
		if got, err := editor.Apply(c.text, []Value{"7", "7"}, 100); err != nil || string(got) != c.want {
			t.Errorf("%q: got %q and %v, want %q", c.text, got, err, c.want)
		}
	}
}

func TestEditThatCreatesNothingDoesNotOrderNewMembers(t *testing.T) {
	edits := []Edit{{stepsOf("ba*"), Set}, {stepsOf("a"), Set}, {stepsOf("bb"), Set}}
	checkEditor(t, "{}", edits, []Value{"1", "2", "3"})
}

func TestEditorRefusesATreeThatGrowsExponentially(t *testing.T) {
	var edits []Edit
	for i := range 30 {
		edits = append(edits, Edit{stepsOf(strings.Repeat("*", i) + "0" + strings.Repeat("*", 30-i) + "a"), Remove})
	}
	if _, err := NewEditor(edits); err == nil {
		t.Error("the edits were accepted")
	}
}

func BenchmarkEditor(b *testing.B) {
	for _, size := range []int{1 << 10, 17 << 10, 10 << 20} {
		const line = `{"sku":"A-10042","qty":2,"price":19.90,"name":"Stoneware mug, blue","note":"leave at the door"},`
		text := `{"id":"o-1842","region":"eu","card":{"number":"4111111111111111","expiry":"12/30"},"customer":{"name":"Ann Lee","tier":2},"lines":[` +
			strings.Repeat(line, size/len(line)-1) + `{}],"total":358.2}`
		for name, edits := range map[string][]Edit{
			"fields": {{[]Step{{Name: "source"}}, Set}, {[]Step{{Name: "card"}}, Remove}},
			"notes":  {{[]Step{{Name: "source"}}, Set}, {[]Step{{Name: "lines"}, {Kind: Each}, {Name: "note"}}, Remove}},
		} {
			editor, _ := NewEditor(edits)
			b.Run(fmt.Sprintf("%dKiB/%s", size>>10, name), func(b *testing.B) {
				b.SetBytes(int64(len(text)))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := editor.Apply(text, []Value{`"legacy"`}, 1<<30); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
