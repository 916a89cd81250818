//go:build sdk

package install

import (
	"io/fs"
	"net/url"
	"os"
	"path"
	"testing"

	"wasmrouter/test/docs"
	"wasmrouter/test/rig"
)

// checkSample uses the routes file and the guests of an unpacked archive, with no broker.
func checkSample(t *testing.T, dir string) {
	sh(t, dir, "./router check")
	rig.Contains(t, sh(t, dir, "./router test"), "passed")
	rig.Contains(t, sh(t, dir, `./router guest run guests/triage.wasm --guest-config '{"threshold": 1000}' --body '{"amount": 2500}'`), "review")
	sh(t, dir, "./router guest run guests/policy.wasm --reason unroutable")
	rig.Contains(t, sh(t, dir, `./router guest run guests/mask.wasm --body '"ann@example.org"'`), `"***"`)
	rig.Contains(t, sh(t, dir, `printf 'a\n1\n' | ./router guest run guests/csv.wasm --body-file -`), `{"a":"1"}`)
	rig.Equal(t, "the examples' build folders", sh(t, dir, "find . -name node_modules -o -name target"), "")
}

// checkLinks follows each relative link of each page in an unpacked archive.
func checkLinks(t *testing.T, dir string) {
	archive, followed := os.DirFS(dir), 0 // it opens nothing above dir
	rig.Must(t, fs.WalkDir(archive, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".md" {
			return err
		}
		for _, link := range docs.ReadPage(t, dir, name).Links {
			to := must(url.Parse(link))(t)
			if to.IsAbs() {
				continue
			}
			followed++
			target := name
			if to.Path != "" {
				target = path.Join(path.Dir(name), to.Path)
			}
			_, err := fs.Stat(archive, target)
			switch {
			case err != nil:
				t.Errorf("%s links to %s, which the archive lacks: add it to deploy/dist.sh", name, target)
			case to.Fragment != "" && !docs.ReadPage(t, dir, target).Anchors[to.Fragment]:
				t.Errorf("%s links to %s, but %s has no such heading", name, link, target)
			}
		}
		return nil
	}))
	if followed == 0 {
		t.Error("no link was found")
	}
}
