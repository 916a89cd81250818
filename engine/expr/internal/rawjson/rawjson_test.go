package rawjson

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// decode builds what encoding/json would, and checks that each way to reach a part agrees.
func decode(t *testing.T, v Value) any {
	switch v.Kind() {
	case Null:
		return nil
	case True, False:
		return v.Kind() == True
	case Number:
		return json.Number(v)
	case String:
		if v.TextLen() != len(v.Text()) {
			t.Errorf("%q: TextLen is %d", v, v.TextLen())
		}
		return v.Text()
	case Array:
		items, index, elements := []any{}, IndexArray(v), v.Elements()
		for element, ok := elements.Next(); ok; element, ok = elements.Next() {
			if got := index.At(len(items)); got != element {
				t.Errorf("%q: element %d is %q, want %q", v, len(items), got, element)
			}
			items = append(items, decode(t, element))
		}
		if index.Len() != len(items) {
			t.Errorf("%q: Len is %d", v, index.Len())
		}
		return items
	}
	members, index := map[string]any{}, IndexObject(v)
	var names []string
	for i := range index.Len() {
		name, member := index.At(i)
		scanned, _ := v.Member(name.Text())
		if indexed, _ := index.Member(name.Text()); scanned != member || indexed != member {
			t.Errorf("%q: member %s is %q by a scan and %q by the index, want %q", v, name, scanned, indexed, member)
		}
		members[name.Text()], names = decode(t, member), append(names, name.Text())
	}
	for _, absent := range []string{"absent", "\xff"} {
		_, scanned := v.Member(absent)
		if _, indexed := index.Member(absent); scanned || indexed {
			t.Errorf("%q has the member %q", v, absent)
		}
	}
	if index.Len() != len(members) || !slices.IsSorted(names) {
		t.Errorf("%q: the names are %q", v, names)
	}
	return members
}

func checkAgainstEncodingJSON(t *testing.T, document []byte) {
	t.Helper()
	v, err := Parse(document)
	if valid := json.Valid(document); valid != (err == nil) {
		t.Fatalf("%.200q: got %v, but json.Valid is %t", document, err, valid)
	} else if !valid {
		return
	}
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	var want any
	if err := decoder.Decode(&want); err != nil {
		t.Fatal(err)
	}
	if got := decode(t, v); !reflect.DeepEqual(got, want) {
		t.Fatalf("%q: got %#v, want %#v", document, got, want)
	}
}

func pick(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

func randomString(r *rand.Rand) string {
	text := `"`
	for range r.IntN(3) {
		text += pick(r, "a", "b", `\u0061`, `\\`, `\"`, `\/`, "/", `\n`, `\b\f\r\t`, `\u0000`, "é", `\u00E9`, "😀", `\ud83d`, `\ude00`,
			"\xff", "\xc3", "\xed\xa0\x80", "\ufffd", `\uffff`, "]", "}", "[", ",", ":", " ", "\x7f")
	}
	return text + `"`
}

func randomDocument(r *rand.Rand, depth int) string {
	space := func() string { return pick(r, "", "", "", " ", "\r\n\t") }
	kind := r.IntN(4)
	if depth == 0 || kind < 2 {
		return space() + pick(r, randomString(r), randomString(r), pick(r, "null", "true", "false", "0", "-0", "12", "-1.5e+3", "1E999")) + space()
	}
	parts := make([]string, r.IntN(8))
	for i := range parts {
		parts[i] = randomDocument(r, depth-1)
		if kind == 3 {
			parts[i] = space() + randomString(r) + space() + ":" + parts[i]
		}
	}
	return space() + "[{"[kind-2:kind-1] + strings.Join(parts, ",") + space() + "]}"[kind-2:kind-1] + space()
}

func TestAgreesWithEncodingJSON(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	rounds := 10000
	if testing.Short() {
		rounds = 1000
	}
	for range rounds {
		document := []byte(randomDocument(r, 3))
		checkAgainstEncodingJSON(t, document)
		at := r.IntN(len(document))
		damage := pick(r, "", "", ",", ":", `"`, `\`, "0", "-", "+", ".", "e", "[", "]", "{", "}", " ", "\x00", "\f", "\ufeff", "\u00a0", "nul")
		checkAgainstEncodingJSON(t, slices.Concat(document[:at], []byte(damage), document[at+r.IntN(2):]))
	}
}

func TestLimitsDepthAsEncodingJSONDoes(t *testing.T) {
	for _, depth := range []int{maxDepth, maxDepth + 1, 1 << 20} {
		for _, document := range []string{
			strings.Repeat("[", depth) + strings.Repeat("]", depth),
			strings.Repeat(`{"]\"}":`, depth) + "1" + strings.Repeat("}", depth),
			fmt.Sprintf(`["\\","%s"]`, strings.Repeat("[", depth)),
			"[" + strings.Repeat("[],", depth) + "1]",
		} {
			if _, err := Parse([]byte(document)); (err == nil) != json.Valid([]byte(document)) {
				t.Errorf("%.20q at depth %d: got %v", document, depth, err)
			}
		}
	}
}
