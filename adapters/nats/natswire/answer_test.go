package natswire

import (
	"reflect"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestAnswerHeaders(t *testing.T) {
	for name, c := range map[string]struct {
		body     string
		in, want nats.Header
	}{
		"a service error keeps its names": {
			in:   nats.Header{"Nats-Service-Error": {"gone"}, "Nats-Service-Error-Code": {"410"}, "Nats-Rollup": {"all"}},
			want: nats.Header{"Nats-Service-Error": {"gone"}, "Nats-Service-Error-Code": {"410"}, "Router-Original-Nats-Rollup": {"all"}},
		},
		"a carried error does not become one": {
			in: nats.Header{"Router-Original-Nats-Service-Error": {"old"}}, want: nats.Header{"Router-Original-Nats-Service-Error": {"old"}},
		},
		"any status of an empty answer": {in: nats.Header{"Status": {"408"}}, want: nats.Header{"Router-Original-Status": {"408"}}},
		"503 among other values":        {body: "a", in: nats.Header{"Status": {"200", "503"}}, want: nats.Header{"Router-Original-Status": {"200", "503"}}},
		"another status with a body":    {body: "a", in: nats.Header{"Status": {"200"}}, want: nats.Header{"Status": {"200"}}},
		"no duplicate key":              {in: nats.Header{"Nats-Msg-Id": {"a"}}, want: nats.Header{"Router-Message-Id": {"a"}}},
	} {
		got, failure := EncodeAnswer(DecodeAnswer("a", c.in, []byte(c.body)))
		if failure != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %v and %v, want %v", name, got, failure, c.want)
		}
	}
}
