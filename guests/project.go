// Package guests holds the projects that `router guest new` writes.
package guests

import (
	"bytes"
	"embed"
	"io/fs"
	"path"
	"strings"
)

// No folder here may have a go.mod, or a module's zip would leave it out. So a
// file that would act in this repository has the suffix ".in".
//
//go:embed sdk/go/*.go sdk/rust/Cargo.toml sdk/rust/src/*.rs
//go:embed starters/*/*.in starters/*/Makefile starters/go/*.go starters/rust/src/*.rs
var sources embed.FS

// Language is one that has an SDK.
type Language string

// The languages, named as their folders are.
const (
	Go   Language = "go"
	Rust Language = "rust"
)

// Project returns a new guest's files by their slash-separated paths. It has
// its own copy of the SDK, and depends on nothing else.
func Project(language Language) (map[string][]byte, error) {
	files := map[string][]byte{}
	for from, to := range map[string]string{"starters": ".", "sdk": "sdk"} {
		root := path.Join(from, string(language))
		err := fs.WalkDir(sources, root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := sources.ReadFile(name)
			name = path.Join(to, strings.TrimSuffix(strings.TrimPrefix(name, root), ".in"))
			files[name] = bytes.ReplaceAll(content, []byte(`"wasmrouter/guests/sdk/go"`), []byte(`"guest/sdk"`))
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}
