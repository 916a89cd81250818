package main

import (
	"reflect"
	"testing"

	guest "wasmrouter/guests/sdk/go"
)

func TestEachItemIsAMessage(t *testing.T) {
	got, err := transform(guest.Message{Body: []byte(`{"items": [{"sku":"a"}, 2]}`)})
	want := guest.Emit(
		guest.NewBody([]byte(`{"sku":"a"}`)).WithHeader("Item", "1"),
		guest.NewBody([]byte(`2`)).WithHeader("Item", "2"),
	)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRefusesWhatIsNoBatch(t *testing.T) {
	for _, body := range []string{"hello", "{}"} {
		if got, err := transform(guest.Message{Body: []byte(body)}); err == nil {
			t.Errorf("%s: got %+v", body, got)
		}
	}
}
