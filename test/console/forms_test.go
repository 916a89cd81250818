package console

import (
	"html"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"wasmrouter/test/rig"
)

var hiddenField = regexp.MustCompile(`<input type="hidden" name="(\w+)" value="([^"]*)">`)

func hiddenFields(page string) url.Values {
	fields := url.Values{}
	for _, found := range hiddenField.FindAllStringSubmatch(page, -1) {
		fields.Add(found[1], html.UnescapeString(found[2]))
	}
	return fields
}

func TestDiscardTakesOnlyWhatWasCounted(t *testing.T) {
	t.Parallel()
	i := newIncident(t, rig.New(t))
	i.fail(2, "m-%d", "failed %d", `{"n":%d}`)
	c := startConsole(t, i.Rig)

	for query, want := range map[string]string{
		"route=dead&where=body.n%2==0":                           "the form cannot be read",
		"where=" + url.QueryEscape(`now() > date("2020-01-01")`): "would take more messages than it counted",
	} {
		if page := c.send("GET", "/discard?"+query, "").body; !strings.Contains(page, want) || strings.Contains(page, "for good?") {
			t.Errorf("/discard?%s does not say %q", query, want)
		}
	}
	if r := c.send("POST", "/api/previews", `{"verb":"edit","id":1,"body":[{"n":5}]}`); r.status != http.StatusBadRequest {
		t.Errorf("a list was taken for the body in it: %s", r.body)
	}

	// The ids of a form mean other messages in another store, which is told by when it was created.
	form := hiddenFields(c.await("/discard?all=true", "Discard 2 messages for good?"))
	if !strings.HasPrefix(form.Get("store_created"), "2") {
		t.Error("the form does not name its store")
	}
	ofAnotherStore, err := url.ParseQuery(form.Encode())
	rig.Must(t, err)
	ofAnotherStore.Set("store_created", "2020-01-01T00:00:00Z")
	c.expect(c.send("POST", "/operations", ofAnotherStore.Encode(), "Content-Type", formType), http.StatusSeeOther)
	operation := "/api/operations/" + form.Get("op")
	c.await(operation, `"phase":"not started"`, "not the one in which these messages were counted")
	rig.Equal(t, "parked messages", len(i.Parked()), 2)
	c.expect(c.send("POST", "/operations", form.Encode(), "Content-Type", formType), http.StatusSeeOther)
	c.await(operation, `"phase":"completed"`, `"done":2`)
}

func TestRoutesFileThatIsMovedBackLoadsAgain(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Unmanaged + deadLetterRoute)
	c := startConsole(t, r)
	r.Routes(rig.Unmanaged + deadLetterRoute + rig.Route("added", rig.FromStream, rig.ToStream))
	c.await("/api/status", `"route":"added"`)
	file, problem := filepath.Join(r.Dir, "routes.toml"), "The routes file does not load"
	rig.Must(t, os.Rename(file, file+".away"))
	c.await("/api/status", problem)
	rig.Must(t, os.Rename(file+".away", file))
	c.await("/api/status", `"fix":"start one with router run"}]`)
}
