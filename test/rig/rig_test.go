package rig

import (
	"os"
	"reflect"
	"testing"
)

func TestMain(m *testing.M) { os.Exit(Run(m)) }

func TestAccountFindsEveryDifference(t *testing.T) {
	sent := Messages("m", 4, 64)
	arrived := []Message{sent[0], sent[0], {ID: "m-1", Body: []byte("changed")}, {ID: "stray"}, sent[3]}
	want := Diff{Missing: []string{"m-2"}, Duplicated: []string{"m-0"}, Unexpected: []string{"stray"}, Altered: []string{"m-1"}}
	if got := Account(sent, arrived); !reflect.DeepEqual(got, want) || got.Within(1) {
		t.Errorf("got %s, want %s", got, want)
	}
	if got := Account(sent, append(sent[:4:4], sent[0])); got.Within(0) || !got.Within(1) {
		t.Errorf("one extra copy was judged wrongly: %s", got)
	}
}

func TestCountLogMatchesWholeAttributes(t *testing.T) {
	log := `{"msg":"up","route":"a","n":1000000}
not JSON
{"msg":"up","route":"ab","n":1000000}
{"msg":"down","route":"a","n":1000000}
`
	if got := CountLog(log, "up", "route=a", "n=1000000"); got != 1 {
		t.Errorf("counted %d lines, want 1", got)
	}
}

func TestTrafficComesBackFromBothBrokers(t *testing.T) {
	r := New(t)
	sent := Messages("m", 2*window+1, 1024)

	r.CreateStream("S", "s.>")
	r.PublishNATS("s.x", sent)
	r.check(r.NATS.Restart())
	r.WaitForStream("S", len(sent))
	ExactlyOnce(t, sent, r.ReadStream("S"))

	r.CreateQueue("q")
	r.PublishQueue("q", sent)
	r.WaitForQueue("q", len(sent))
	ExactlyOnce(t, sent, r.DrainQueue("q"))
	ExactlyOnce(t, nil, r.DrainQueue("q"))
}
