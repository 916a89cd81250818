package kit

import (
	"path/filepath"
	"regexp"
	"testing"
)

// tutorial says where the two edits that docs/guests.md shows for a language go: in which file, and after which line.
type tutorial struct{ lang, test, testMarker, code, codeMarker string }

func TestGoTutorial(t *testing.T) {
	followTutorial(newWorkspace(t), tutorial{"go", "main_test.go", "\t}{", "main.go", "func classify"})
}

func followTutorial(w workspace, c tutorial) {
	edits := regexp.MustCompile("(?s)```"+c.lang+"\n(.*?)```").FindAllStringSubmatch(w.read("../../docs/guests.md"), 2)
	w.sh(0, `router guest new "Zoë's guest" --lang `+c.lang, `cd 'Zoë'\''s guest'`, c.code)
	w.dir = filepath.Join(w.dir, "Zoë's guest")
	w.sh(0, "make test")

	w.insert(c.test, c.testMarker, edits[0][1])
	w.sh(2, "make test", "FAIL")
	w.insert(c.code, c.codeMarker, edits[1][1])
	w.sh(0, "make test; make")

	w.runGuest(0, "guest.wasm --subject uploads.ping", "verdict  drop\n")
	w.runGuest(0, "guest.wasm --body hello --guest-config '{ limit = 4 }'", "verdict  send to big\nheader   Size: big\n")
	w.runGuest(0, "guest.wasm --reason unroutable", "ruling   retry on the route's schedule\n")
	w.runGuest(1, "guest.wasm --guest-config '{ limt = 4 }'", "limt")
}

func TestNewOverwritesNothing(t *testing.T) {
	w := newWorkspace(t)
	w.write("main.go", "mine")
	w.sh(2, "router guest new .", "is not empty")
	w.sh(2, "router guest new main.go", "not a directory")
	w.sh(2, "router guest new other --lang c", "rust")
	if got := w.sh(0, "ls -A; cat main.go"); got != "main.go\nmine" {
		t.Errorf("the folder holds %q", got)
	}
	w.sh(0, "mkdir empty; cd empty; router guest new .; ls -A", "go.mod", ".gitignore")
}
