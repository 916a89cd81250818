package main

import (
	"reflect"
	"strings"
	"testing"

	guest "wasmrouter/guests/sdk/go"
)

func convert(t *testing.T, delimiter, body string) (guest.Result, error) {
	t.Helper()
	var c converter
	if err := c.configure(config{Delimiter: &delimiter}); err != nil {
		t.Fatal(err)
	}
	return c.transform(guest.Message{Body: []byte(body)})
}

func TestEachRowIsAMessage(t *testing.T) {
	want := guest.Emit(
		guest.NewBody([]byte(`{"id":"007","имя":"a, \"b\";\n<c>"}`)).WithProperty(guest.ContentType, "application/json"),
		guest.NewBody([]byte(`{"id":"1.10","имя":""}`)).WithProperty(guest.ContentType, "application/json"),
	)
	for body, delimiter := range map[string]string{
		"id,имя\n007,\"a, \"\"b\"\";\n<c>\"\n1.10,":                          ",",
		"\ufeff\"id\";имя\r\n007;\"a, \"\"b\"\";\r\n<c>\"\r\n1.10;\r\n":      ";",
		"id\tимя\r007\t\"a, \"\"b\"\";\n<c>\"\r1.10\t\r":                     "\t",
		",,,\n,id,имя,\n,007,\"a, \"\"b\"\";\n<c>\",\n\n,,,\n,1.10,,\n,,,\n": ",",
	} {
		if got, err := convert(t, delimiter, body); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", body, got, err)
		}
	}
}

func TestContentTypeHeaderChangesToo(t *testing.T) {
	got := asJSON(guest.Message{Headers: []guest.Header{{Name: "content-type", Value: "text/csv"}, {Name: "k", Value: "v"}}})
	if want := []guest.Header{{Name: "content-type", Value: "application/json"}}; !reflect.DeepEqual(got.SetHeaders, want) {
		t.Errorf("it sets %v", got.SetHeaders)
	}
}

func TestRefusesTheWholeMessage(t *testing.T) {
	for body, want := range map[string]string{
		"":                  "empty",
		"1,2\n":             "only one row",
		"a,b\n1,2\n3\n":     "line 3: wrong number of fields",
		"a,b\n1,\"2\n":      "quote",
		"a,a\n1,2\n":        `two columns have the name "a"`,
		"a,\n1,\n1,2\n":     "line 3: column 2 has a value",
		"a;b\n1;2\n":        "set `delimiter`",
		"a\ncaf\xe9\n":      "not UTF-8",
		`{"a":"b","c":"d"}`: "not CSV",
		"a\n" + strings.Repeat("1\n", guest.MaxParts+1): "more than 10000 rows",
	} {
		if _, err := convert(t, ",", body); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", body, err, want)
		}
	}
}

func TestDelimiterIsOneCharacter(t *testing.T) {
	for _, delimiter := range []string{"", `\t`, `"`, "\n"} {
		if new(converter).configure(config{Delimiter: &delimiter}) == nil {
			t.Errorf("accepted %q", delimiter)
		}
	}
}
