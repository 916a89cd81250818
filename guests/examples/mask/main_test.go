package main

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	guest "wasmrouter/guests/sdk/go"
)

var testMasker = masker{fields: []string{"name", "straße"}, mask: "***"}

func TestMasks(t *testing.T) {
	for body, want := range map[string]string{
		`{"name":"Ann","id":12345678901234567890,"n":1.10}`:  `{"name":"***","id":12345678901234567890,"n":1.10}`,
		`{"name":1,"NAME":null,"\u006eame":true,"name":-2}`:  `{"name":"***","NAME":"***","\u006eame":"***","name":"***"}`,
		`[{"a":{"Straße":{"b":["}\"\\",{}]},"c":"name"}}]`:   `[{"a":{"Straße":"***","c":"name"}}]`,
		"\ufeff{\r\n \"name\" :\t7 ,\"e\":\"\\u00e9\"}\r\n":  "\ufeff{\r\n \"name\" :\t\"***\" ,\"e\":\"\\u00e9\"}\r\n",
		`"Ask <ann.o'b+x@mail.example.org>, or zoë@bü.de."`:  `"Ask <***>, or ***."`,
		`{"ann\u0040example.org":"a\nb@c.d"}`:                `{"***":"a\n***"}`,
		`"@ann.b met me@home, 3 @ 1.50"`:                     `"@ann.b met me@home, 3 @ 1.50"`,
		`["4111111111111111","3782-822463-10005."]`:          `["***","***."]`,
		`"no. 22 4111 1111 1111 1111 12/30"`:                 `"no. 22 *** 12/30"`,
		`"4111111111111111 5555555555554444"`:                `"*** ***"`,
		`["4111111111111112","1700000000004","41111111111"]`: `["4111111111111112","1700000000004","41111111111"]`,
	} {
		got, err := testMasker.transform(guest.Message{Body: []byte(body)})
		if err != nil || !reflect.DeepEqual(got, guest.Emit(guest.NewBody([]byte(want)))) {
			t.Errorf("%s: got %s, %v; want %s", body, testMasker.maskJSON(body), err, want)
		}
	}
}

func TestRefusesWhatItCannotRead(t *testing.T) {
	for _, body := range []string{"", "ann@example.org", `{"name":"Ann"`, `{} {"name":"Ann"}`, "\"\xff\"", "\xff\xfe{\x00}\x00"} {
		if got, err := testMasker.transform(guest.Message{Body: []byte(body)}); err == nil {
			t.Errorf("%q: got %+v", body, got)
		}
	}
}

func TestConfig(t *testing.T) {
	var k masker
	if err := k.configure(config{Fields: []string{"a"}, Mask: new(`"`)}); err != nil || string(k.maskJSON(`{"a":1}`)) != `{"a":"\""}` {
		t.Errorf("got %s, %v", k.maskJSON(`{"a":1}`), err)
	}
	if k.configure(config{Fields: []string{"customer.name"}}) == nil {
		t.Error("accepted a path, which would mask nothing")
	}
}

// Masking the fields of the decoded body must give what the guest's answer decodes to.
func FuzzFields(f *testing.F) {
	f.Add(`{"a":[{"name":{"b":"\"}"}},1.0e1],"Name":2}`)
	f.Fuzz(func(t *testing.T, body string) {
		want, err := decode([]byte(body))
		plain, _ := json.Marshal(want)
		if err != nil || !json.Valid([]byte(body)) || !utf8.ValidString(body) || strings.Contains(string(plain), "@") || maskCards(string(plain), "") != string(plain) {
			t.Skip()
		}
		got, err := decode(testMasker.maskJSON(body))
		if maskFields(want); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v; want %v", body, got, err, want)
		}
	})
}

func decode(text []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

func maskFields(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			maskFields(item)
		}
	case map[string]any:
		for key, item := range value {
			maskFields(item)
			if testMasker.hides(key) {
				value[key] = testMasker.mask
			}
		}
	}
}
