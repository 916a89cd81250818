package sandbox

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// testTransformSDK checks a probe that was built with one of the SDKs.
func testTransformSDK(t *testing.T, g *Guest) {
	transform := func(subject string) ([]pipeline.Transformed, error) {
		return g.Transform(t.Context(), &message.Message{Subject: subject, Body: []byte("{}")})
	}
	if got, err := transform("example"); err != nil || !reflect.DeepEqual(got, exampleParts) {
		t.Errorf("the example: got %+v, %v", got, err)
	}
	if got, err := transform("none"); got != nil || err != nil {
		t.Errorf("no parts: got %+v, %v", got, err)
	}
	var want message.Change
	for i := range message.PropertyNames() {
		want.SetProperties = append(want.SetProperties, message.PropertyText{Property: message.Property(i), Text: "1"})
	}
	if got, err := transform("properties"); err != nil || !reflect.DeepEqual(got, []pipeline.Transformed{{KeepBody: true, Change: want}}) {
		t.Errorf("every property: got %+v, %v", got, err)
	}
	_, err := transform("error")
	if failure, ok := errors.AsType[*message.Failure](err); !ok || failure.Reason != message.Refused || failure.Detail != "cannot" {
		t.Errorf("an error: got %v", err)
	}
	_, err = transform("panic")
	wantFailure(t, err, "gave up")
}

func testZeroValuesFail(t *testing.T, g *Guest) {
	for subject, want := range map[string]string{"zero result": "the answer's tag is 0", "zero part": "the body's tag is 0"} {
		_, err := g.Transform(t.Context(), &message.Message{Subject: subject})
		wantFailure(t, err, want)
	}
}

// transformExample is a transform of guests/examples, with a realistic body of about a given size.
type transformExample struct {
	name, config string
	body         func(size int) string
}

var transformExamples = []transformExample{
	{"mask", `{"fields":["name","phone"]}`, func(size int) string {
		const customer = `{"id":1234567,"name":"Zoë Example","phone":"+1 555 0100","email":"zoe@example.org","total":1249.90,` +
			`"created":"2026-01-31T12:00:00Z","tags":["web","gift"],"note":"Paid with 4111 1111 1111 1111, leave at the back door."},`
		return "[" + strings.Repeat(customer, size/len(customer)) + "{}]"
	}},
	{"csv", `{}`, func(size int) string {
		const row = "1234567,Zoë Example,zoe@example.org,2026-01-31T12:00:00Z,1249.90,EUR,\"12 High Street, Flat 3\",shipped,web\r\n"
		return "\ufeffid,name,email,created,total,currency,address,status,channel\r\n" + strings.Repeat(row, size/len(row))
	}},
}

// BenchmarkTransform runs the examples in the default memory, and reports the slowest call beside the mean.
func BenchmarkTransform(b *testing.B) {
	for _, e := range transformExamples {
		spec := save(b, buildGo(b, "guests/examples/"+e.name), 64<<20)
		spec.Config, spec.Classify, spec.Transform = []byte(e.config), false, true
		for _, size := range []int{1 << 10, 100 << 10, 1 << 20} {
			b.Run(fmt.Sprintf("%s/%dKiB", e.name, size>>10), func(b *testing.B) {
				g, m := mustLoad(b, spec, quiet), &message.Message{Body: []byte(e.body(size))}
				var slowest time.Duration
				for b.Loop() {
					began := time.Now()
					if _, err := g.Transform(b.Context(), m); err != nil {
						b.Fatal(err)
					}
					slowest = max(slowest, time.Since(began))
				}
				b.ReportMetric(float64(slowest), "ns/slowest")
			})
		}
	}
}
