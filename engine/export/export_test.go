package export

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestOnlyJSONThatSurvivesJQIsExportedAsJSON(t *testing.T) {
	for want, bodies := range map[bool][]string{
		true: {
			`{"a":1}`, " {\r\n\t\"b\": [1.5, -2, 0, true, null],\"a\": {\"b\": \"\\u00e9\\/\\\"\"}}\n", `"{\"a\":1}"`, `9007199254740992`, `0.0001`,
			`[{"a":1},{"a":2}]`, `{"a":"a","b":"\ud83d\ude00"}`, strings.Repeat("[", maxDepth) + strings.Repeat("]", maxDepth),
		},
		false: {
			``, `null`, `text`, `{"a":1}{"a":2}`, "\ufeff{}", "\"\xff\"", "\x1f\x8b\x08", `{"a":1,"\u0061":2}`, `"\ud83d"`,
			`[9007199254740993]`, `[1.0]`, `[1.50]`, `[1e3]`, `[-0]`, `[0.00001]`, `[0.1000000000000000001]`, `[1e999]`,
			strings.Repeat("[", maxDepth+1) + strings.Repeat("]", maxDepth+1),
		},
	} {
		for _, body := range bodies {
			line, err := json.MarshalIndent(NewBody([]byte(body)), "", "  ")
			var read Body
			if err = errors.Join(err, json.Unmarshal(line, &read)); err != nil {
				t.Fatal(err)
			}
			if got, err := read.Bytes(); string(got) != body || err != nil || (read.JSON != nil) != want {
				t.Errorf("%q came back as %q, %v, from %s; want body_json: %t", body, got, err, line, want)
			}
		}
	}
}

func TestNoEditOfABodyIsIgnored(t *testing.T) {
	const original = `{ "a": "\u00e9", "b": 1 }`
	setJSON := func(text string) func(*Body) { return func(b *Body) { b.JSON = []byte(text) } }
	for name, c := range map[string]struct {
		edit          func(*Body)
		want, wantErr string
	}{
		"other escapes":      {edit: setJSON(`{"a":"é","b":1}`), want: original},
		"a value":            {edit: setJSON(`{"a": "é", "b": 2}`), want: `{"a":"é","b":2}`},
		"the order of keys":  {edit: setJSON(`{"b":1,"a":"é"}`), want: `{"b":1,"a":"é"}`},
		"a spelling":         {edit: setJSON(`{"a":"é","b":1.0}`), want: `{"a":"é","b":1.0}`},
		"a type":             {edit: setJSON(`{"a":"é","b":"1"}`), want: `{"a":"é","b":"1"}`},
		"base64":             {edit: func(b *Body) { b.Base64 = []byte("text") }, want: "text"},
		"base64, emptied":    {edit: func(b *Body) { b.Base64 = []byte{} }, want: ""},
		"both alike":         {edit: func(b *Body) { b.JSON, b.Base64 = []byte(`[1]`), []byte(`[ 1 ]`) }, want: `[ 1 ]`},
		"without base64":     {edit: func(b *Body) { b.Base64 = nil }, want: `{"a":"\u00e9","b":1}`},
		"both differently":   {edit: func(b *Body) { b.JSON, b.Base64 = []byte(`[1]`), []byte(`[2]`) }, wantErr: "both"},
		"JSON that was none": {edit: func(b *Body) { *b = NewBody([]byte("<a/>")); b.JSON = []byte(`{"b":2}`) }, wantErr: "not exported with"},
		"null":               {edit: setJSON(`null`), wantErr: "null"},
		"neither":            {edit: func(b *Body) { *b = Body{} }, wantErr: "neither"},
	} {
		body := NewBody([]byte(original))
		c.edit(&body)
		got, err := body.Bytes()
		if string(got) != c.want || (err != nil) != (c.wantErr != "") || !strings.Contains(fmt.Sprint(err), c.wantErr) {
			t.Errorf("%s: got %q, %v; want %q, %q", name, got, err, c.want, c.wantErr)
		}
	}
}

func TestObjectsAsPeopleSaveThem(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	file := `{"message":{"id":"é"},"body":""}

{
  "message": {
    "id": "pretty"
  },
  "body_json": {}
}
{"message":{"id":"cut
text
{"message":{"id":"` + long + `"},"body":""}
{"message":{"hops":"1"},"body":""}
{"message":{"body":"x"},"body":""}
{"message":{"hops":0,"properties":{"contenttype":"x"}},"body":""}
{"headers":{},"message":{},"body":""}
{"message":{},"body":""} {"message":{},"body":""}
{"message":{"id":"last","hops":0,"headers":{},"properties":{"type":""}},"body":""}`
	want := []string{
		"1 é", "3 pretty", "line 9: it is not one whole JSON object", "line 10: it is not a JSON object", "11 " + long,
		`line 12: "message.hops" cannot be this string`, `line 13: unknown field "body" in "message"`, `line 14: unknown field "contenttype"`,
		`line 15: unknown field "headers"`, "line 16: it is not one whole JSON object", "17 last",
	}
	crlf := strings.ReplaceAll(file, "\n", "\r\n") + "\r\n\r\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	for name, saved := range map[string]string{"plain": file, "BOM and CRLF": "\ufeff" + crlf, "UTF-16": utf16} {
		var got []string
		for object, err := range Objects(strings.NewReader(saved)) {
			var line Line
			if err == nil {
				err = object.DecodeStrictly(&line)
			}
			if err == nil {
				got = append(got, fmt.Sprint(object.Line, " ", line.Message.ID))
			} else {
				got = append(got, err.Error())
			}
		}
		if !slices.EqualFunc(got, want, strings.HasPrefix) {
			t.Errorf("%s: got %.100q", name, got)
		}
	}
}

func FuzzAnyBodyComesBack(f *testing.F) {
	f.Add([]byte(`{"a": [1, "\\\"\u00e9<"], "b": {"a": -0.5}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		line, err := json.Marshal(NewBody(body))
		var read Body
		if err = errors.Join(err, json.Unmarshal(line, &read)); err != nil {
			t.Fatal(err)
		}
		if got, err := read.Bytes(); string(got) != string(body) || err != nil {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}
