package kit

import (
	"path/filepath"
	"regexp"
	"testing"
)

// TestTutorial makes the two edits that docs/guests.md shows for each language.
func TestTutorial(t *testing.T) {
	for _, c := range []struct{ lang, test, testMarker, code, codeMarker string }{
		{"go", "main_test.go", "\t}{", "main.go", "func classify"},
		{"rust", "src/lib.rs", "fn sorts_by_size", "src/lib.rs", "fn classify"},
	} {
		t.Run(c.lang, func(t *testing.T) {
			d := newDesk(t)
			edits := regexp.MustCompile("(?s)```"+c.lang+"\n(.*?)```").FindAllStringSubmatch(d.read("../../docs/guests.md"), 2)
			d.sh(0, `router guest new "Zoë's guest" --lang `+c.lang, `cd 'Zoë'\''s guest'`, c.code)
			d.dir = filepath.Join(d.dir, "Zoë's guest")
			d.sh(0, "make test")

			d.insert(c.test, c.testMarker, edits[0][1])
			d.sh(2, "make test", "FAIL")
			d.insert(c.code, c.codeMarker, edits[1][1])
			d.sh(0, "make test; make")

			d.try(0, "guest.wasm --subject uploads.ping", "verdict  drop\n")
			d.try(0, "guest.wasm --body hello --guest-config '{ limit = 4 }'", "verdict  send to big\nheader   Size: big\n")
			d.try(0, "guest.wasm --reason unroutable", "ruling   retry on the route's schedule\n")
			d.try(1, "guest.wasm --guest-config '{ limt = 4 }'", "limt")
		})
	}
}

func TestNewOverwritesNothing(t *testing.T) {
	d := newDesk(t)
	d.write("main.go", "mine")
	d.sh(2, "router guest new .", "is not empty")
	d.sh(2, "router guest new main.go", "not a directory")
	d.sh(2, "router guest new other --lang c", "rust")
	if got := d.sh(0, "ls -A; cat main.go"); got != "main.go\nmine" {
		t.Errorf("the folder holds %q", got)
	}
	d.sh(0, "mkdir empty; cd empty; router guest new .; ls -A", "go.mod", ".gitignore")
}
