package docs

import (
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(path.Join(root, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestLinksResolve(t *testing.T) {
	for _, page := range append(Pages(t, root), ReadPage(t, root, "CHANGELOG.md")) {
		for _, link := range page.Links {
			to, err := url.Parse(link)
			if err != nil {
				t.Errorf("%s: %v", page.Path, err)
				continue
			}
			target := page.Path
			if to.Path != "" {
				target = path.Join(path.Dir(page.Path), to.Path)
			}
			switch _, err := os.Stat(path.Join(root, target)); {
			case to.IsAbs():
			case err != nil:
				t.Errorf("%s: link %s: %v", page.Path, link, err)
			case to.Fragment != "" && !ReadPage(t, root, target).Anchors[to.Fragment]:
				t.Errorf("%s: link %s: %s has no such heading", page.Path, link, target)
			}
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	pages := Pages(t, root)
	for _, page := range pages[1:] {
		if !slices.Contains(pages[0].Links, page.Path) {
			t.Errorf("README.md has no link to %s", page.Path)
		}
	}
}

func TestPagesAreShort(t *testing.T) {
	const limit = 20 << 10
	for _, page := range Pages(t, root) {
		if size := len(read(t, page.Path)); size > limit {
			t.Errorf("%s has %d bytes, which is more than %d: split it by topic", page.Path, size, limit)
		}
	}
}

func TestMakeTargetsExist(t *testing.T) {
	checked := 0
	for _, page := range Pages(t, root) {
		makefile := read(t, "Makefile")
		if page.Path == "docs/guests.md" { // that page runs make in a guest's folder
			makefile += read(t, "guests/starters/go/Makefile")
		}
		scripts := slices.DeleteFunc(page.Spans, func(span string) bool { return !strings.HasPrefix(span, "make ") })
		for _, block := range page.Blocks {
			scripts = append(scripts, block.Script())
		}
		for _, args := range Calls(t, strings.Join(scripts, "\n"), "make") {
			for i, arg := range args {
				if strings.HasPrefix(arg, "-") || i > 0 && args[i-1] == "-C" {
					continue
				}
				rule := "(?m)^" + regexp.QuoteMeta(arg) + ":"
				if variable, _, ok := strings.Cut(arg, "="); ok {
					rule = `\b` + regexp.QuoteMeta(variable) + `\b`
				}
				checked++
				if !regexp.MustCompile(rule).MatchString(makefile) {
					t.Errorf("%s: make %s: the Makefile has no %s", page.Path, strings.Join(args, " "), arg)
				}
			}
		}
	}
	if checked == 0 {
		t.Error("no make command was found")
	}
}
