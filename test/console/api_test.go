package console

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

type recordPage struct {
	Records   []rig.Parked
	NextAfter uint64 `json:"next_after"`
}

func TestIncidentThroughTheAPI(t *testing.T) {
	t.Parallel()
	i := newIncident(t, rig.New(t))
	sent := i.fail(5, "qty-%d", "qty of %d is text", `{"n":%d,"qty":"2"}`)
	i.fail(3, "test-%d", "customer %d is unknown", `<n>%d</n>`)
	c := startConsole(t, i.Rig)
	post := func(path, body string, status int, parts ...string) {
		t.Helper()
		c.expect(c.send("POST", "/api"+path, body), status, parts...)
	}
	get := func(path string, status int, parts ...string) string {
		t.Helper()
		return c.expect(c.send("GET", "/api"+path, ""), status, parts...)
	}
	c.await("/api/status", `"what":"dead has 8 parked messages"`, `"cause":"qty of # is text"`)
	c.await("/api/routes/dead", `"state":"flowing"`, `"kind":"queue"`, `"history":[{`)
	get("/routes/nothing", http.StatusNotFound)
	get("/causes", http.StatusOK, `"error":"qty of # is text","count":5,"oldest":"2`)

	first := decode[recordPage](t, get("/parked?limit=6", http.StatusOK))
	second := decode[recordPage](t, get(fmt.Sprint("/parked?after=", first.NextAfter), http.StatusOK))
	rig.Equal(t, "both pages", slices.Concat(first.Records, second.Records), i.Parked())
	rig.Equal(t, "a page after the last", second.NextAfter, 0)
	get("/parked?where=body.n==3", http.StatusOK, `"message_id":"qty-3"`, `"not_judged":3`)
	get("/parked?where=body.n>", http.StatusBadRequest, `"field":"where"`)
	get("/parked/6", http.StatusOK, `"x-exception-message":"customer `)
	get("/parked/99", http.StatusNotFound)
	body := c.send("GET", "/api/parked/6/body", "")
	c.expect(body, http.StatusOK, "<n>")
	rig.Equal(t, "the type of a body", body.header.Get("Content-Type"), "application/octet-stream")

	// None of these may be taken for a purge of the whole route.
	for _, selector := range []string{`"cuase":"0123456789"`, `"cause":""`, `"cause":null`, `"id":[]`, `"id":0`, `"limit":0`, `"where":["true","false"]`, `"set":"body.a=1"`} {
		post("/operations", `{"verb":"purge","route":"dead",`+selector+`}`, http.StatusBadRequest)
	}
	post("/operations?cause=0123456789", `{"verb":"purge","route":"dead"}`, http.StatusBadRequest)
	post("/operations", `{"verb":"purge"}`, http.StatusBadRequest, "say which messages")

	const tests = `"verb":"purge","where":"id startsWith 'test'"`
	post("/previews", "{"+tests+"}", http.StatusOK, `"total":3`, `"up_to":8`)
	i.fail(1, "test-late-%d", "customer %d is unknown", `<n>%d</n>`)
	post("/operations", "{"+tests+`,"up_to":8,"op":"discard","note":"test data"}`, http.StatusOK)
	c.await("/api/operations/discard", `"phase":"completed"`, `"done":3`, `"note":"test data"`)
	get("/parked", http.StatusOK, "test-late-0")

	const fix = `{"verb":"redrive","where":"id startsWith 'qty'","set":["body.qty=int(body.qty)"],"op":"fix"}`
	post("/previews", fix, http.StatusOK, `"tried":5`, `{"path":"body.qty","before":"\"2\"","after":"2"}`)
	var clicks sync.WaitGroup
	for range 4 {
		clicks.Go(func() { rig.Contains(t, c.send("POST", "/api/operations", fix).body, `"id":"fix"`) })
	}
	clicks.Wait()
	c.await("/api/operations/fix", `"phase":"completed"`, `"done":5`)
	post("/operations", fix, http.StatusOK, `"phase":"completed"`)
	post("/operations", `{"verb":"purge","all":true,"op":"fix"}`, http.StatusBadRequest)
	for n := range sent {
		sent[n].Body = fmt.Appendf(nil, `{"n":%d,"qty":2}`, n)
	}
	rig.ExactlyOnce(t, sent, i.DrainQueue("work"))

	post("/operations", `{"verb":"edit","id":9,"body":"<n>1</n>","op":"by-hand"}`, http.StatusOK)
	c.await("/api/operations/by-hand", `"phase":"completed"`)
	rig.Equal(t, "the edited body", string(i.DrainQueue("work")[0].Body), "<n>1</n>")
	rig.Equal(t, "operations", strings.Count(get("/operations", http.StatusOK), `"verb"`), 3)

	post("/routes/dead/pause", "", http.StatusOK, `"replicas":1`)
	rig.Equal(t, "the state", i.Status()["dead"].State, "paused")
	post("/routes/dead/resume", "", http.StatusOK)
}

func TestOperationOfAKilledConsoleIsResumedByTheNext(t *testing.T) {
	t.Parallel()
	i := newIncident(t, rig.New(t))
	sent := i.fail(20, "m-%d", "failed %d", `{"n":%d}`)
	c := startConsole(t, i.Rig)
	c.expect(c.send("POST", "/api/operations", `{"verb":"redrive","all":true,"rate":0.001,"op":"slow"}`), http.StatusOK)
	c.await("/api/operations/slow", `"phase":"running"`, `"done":1`)
	c.Kill()

	c = startConsole(t, i.Rig)
	c.await("/operations/slow", "has probably ended", `action="/operations/slow/resume"`)
	c.expect(c.send("POST", "/api/operations/slow/resume", ""), http.StatusOK)
	c.await("/api/operations/slow", `"phase":"completed"`)
	rig.ExactlyOnce(t, sent, i.DrainQueue("work"))
}

func TestConsoleFollowsTheRoutesFileAndOutlastsItsStore(t *testing.T) {
	t.Parallel()
	nats := brokers.PrivateNATS(t, "")
	i := newIncident(t, rig.On(t, nats, rig.New(t).Vhost))
	i.fail(1, "m-%d", "failed %d", `{"n":%d}`)
	c := startConsole(t, i.Rig)
	c.await("/", "dead has 1 parked message")

	i.Routes(rig.Unmanaged + deadLetterRoute + "nonsense")
	c.await("/", "The routes file does not load", "dead has 1 parked message")
	c.expect(c.send("POST", "/api/previews", `{"verb":"redrive","all":true}`), http.StatusConflict, "routes.toml")
	i.Routes(rig.Unmanaged + deadLetterRoute + rig.Route("added", rig.FromStream, rig.ToStream))
	c.await("/routes/added", "added is in the routes file, but no replica runs it")

	rig.Must(t, nats.Kill())
	c.await("/", "does not answer", "data-refresh")
	c.await("/parked/1", "does not answer")
	c.expect(c.send("GET", "/api/status", ""), http.StatusServiceUnavailable)
	rig.Must(t, nats.Start())
	c.await("/", "dead has 1 parked message")
	c.await("/parked", "m-0", "failed #")
}

func TestLiveTailsAreBounded(t *testing.T) {
	t.Parallel()
	i := newIncident(t, rig.New(t))
	c := startConsole(t, i.Rig)
	const path = "/api/routes/dead/tail"
	c.expect(c.send("GET", path+"?where=body.n>", ""), http.StatusBadRequest, `"field":"where"`)
	var open []io.Closer
	for range 4 {
		request, err := http.NewRequestWithContext(t.Context(), "GET", c.base+path, nil)
		rig.Must(t, err)
		request.Header.Set("Authorization", "Bearer "+c.token)
		rig.Eventually(t, func() error {
			answer, err := c.client.Do(request)
			if err == nil && answer.StatusCode != http.StatusOK {
				return fmt.Errorf("status %d: %w", answer.StatusCode, answer.Body.Close())
			}
			if err == nil {
				open = append(open, answer.Body)
			}
			return err
		})
	}
	c.expect(c.send("GET", path, ""), http.StatusTooManyRequests)
	rig.Must(t, open[0].Close())
	c.await(path+"?where=body.n>", `"field":"where"`)
	c.stop()
}

func TestReferenceListsEveryEndpoint(t *testing.T) {
	source, err := os.ReadFile("../../adapters/httpapi/console/console.go")
	rig.Must(t, err)
	reference, err := os.ReadFile("../../docs/reference/api.md")
	rig.Must(t, err)
	endpoints := func(text string) []string {
		text = strings.NewReplacer("{route}", "ROUTE", "{id}", "ID", "{op}", "OP").Replace(text)
		return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`(GET|POST) /api/[\w/]+`).FindAllString(text, -1))))
	}
	rig.Equal(t, "the endpoints in the reference", endpoints(string(reference)), endpoints(string(source)))
	rig.Contains(t, strings.Join(endpoints(string(source)), "\n"), "GET /api/parked")
}
