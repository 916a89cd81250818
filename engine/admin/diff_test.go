package admin

import (
	"strings"
	"testing"

	"wasmrouter/engine/message"
)

func TestADiffNamesWhatChanged(t *testing.T) {
	long := strings.Repeat("x", 100)
	for _, c := range []struct{ before, after, want string }{
		{`{"a.b":[1,null],"id":12345678901234567890}`, `{"a.b":[1],"id":12345678901234567891,"n":{"k":"<"}}`,
			`body["a.b"][1] -null|body.id -12345678901234567890 +12345678901234567891|body.n +{"k":"<"}`},
		{`{"a":1}`, `{"a": 1}`, `body, line 1 -{"a":1} +{"a": 1}`},
		{"a\nb\nc\nd", "a\nB\nc\nD", "body, line 2 -b +B|body, line 4 -d +D"},
		{"a\nc", "a\nb\nc", "body, line 2 +b"},
		{long + "a" + long, long + "b" + long, "body, line 1 -…" + long[:40] + "a" + long[:40] + "… +…" + long[:40] + "b" + long[:40] + "…"},
		{"a\xff", "a\xfe", `body, from byte 2 -"\xff" +"\xfe"`},
	} {
		var got []string
		for _, change := range diffMessages(&message.Message{Body: []byte(c.before)}, &message.Message{Body: []byte(c.after)}).Changes {
			text := change.Path
			if change.Before != nil {
				text += " -" + *change.Before
			}
			if change.After != nil {
				text += " +" + *change.After
			}
			got = append(got, text)
		}
		if strings.Join(got, "|") != c.want {
			t.Errorf("from %q to %q:\n got %s\nwant %s", c.before, c.after, strings.Join(got, "|"), c.want)
		}
	}
}
