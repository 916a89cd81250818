package amqpwire

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

func TestAHeaderThatAnApplicationChangedBeatsItsCopy(t *testing.T) {
	p, _ := MaybeStream.Encode(withHeader("tags", message.Array(message.Text("old"))), "1", 0)
	p.Headers["tags"] = []any{"new"}
	if got := decodePublishing(p); !reflect.DeepEqual(got, withHeader("tags", message.Array(message.Text("new")))) {
		t.Errorf("got %+v", got)
	}
}

func TestHeadersWithNoRoomForACopy(t *testing.T) {
	noise := make([]byte, 70<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
	blob, array := withHeader("h", message.Bytes(noise)), withHeader("h", message.Array(message.Bytes(noise)))

	// A stream keeps every byte of a byte array, so that goes without its copy.
	if p, failure := MaybeStream.Encode(blob, "1", 0); failure != nil || p.Headers[overflowHeader] != nil {
		t.Errorf("a byte array: %v", failure)
	}
	if _, failure := MaybeStream.Encode(array, "1", 0); failure == nil || failure.Reason != message.TooLarge || !strings.Contains(failure.Detail, "management_url") {
		t.Errorf("an array that may reach a stream: %v", failure)
	}
	if p, failure := Stream.Encode(array, "1", 0); failure != nil || p.Headers["h"] != nil || !reflect.DeepEqual(decodePublishing(p), array) {
		t.Errorf("an array for a stream: %v", failure)
	}
}

func TestWhatAStreamRejectsMovesOnlyForAStream(t *testing.T) {
	for name, m := range map[string]*message.Message{
		"decimal":       withHeader("h", message.Decimal(5, 2)),
		"inner decimal": withHeader("x-h", message.Array(message.Decimal(5, 2))),
		"id":            {ID: uuidPrefix + strings.Repeat("z", uuidLength)},
		"type":          {Properties: message.Properties{Type: "amqp-1.0"}},
		"not UTF-8":     {Properties: message.Properties{Type: "\xff"}},
	} {
		unchanged, _ := MaybeStream.Encode(m, "1", 0)
		moved, _ := Stream.Encode(m, "1", 0)
		if !StreamRejects(m) || unchanged.Headers[overflowHeader] != nil || !reflect.DeepEqual(decodePublishing(moved), m) {
			t.Errorf("%s: got %+v and %+v", name, unchanged, moved)
		}
		delete(moved.Headers, overflowHeader)
		if StreamRejects(decodePublishing(moved)) {
			t.Errorf("%s: a stream would reject %+v", name, moved)
		}
	}
}

func TestACompressedOverflowExpandsOnlySoFar(t *testing.T) {
	long := withHeader(strings.Repeat("n", 256), message.Text(strings.Repeat("x", maxCompressedJSON)))
	if _, failure := Encode(long, "1", 0); failure == nil {
		t.Error("the router wrote an overflow that it would not read")
	}
	got := decodePublishing(amqp.Publishing{Headers: amqp.Table{overflowHeader: compressedPrefix + "not base64"}})
	if _, carried := got.Headers.Get(message.OriginalPrefix + overflowHeader); !carried {
		t.Errorf("got %+v", got)
	}
}
