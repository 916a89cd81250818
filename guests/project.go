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
//go:embed starters/*/*.in starters/*/Makefile starters/*/*.go starters/*/src/*.rs
var sources embed.FS

// Language is one that has an SDK.
type Language string

// The languages, named as their folders are.
const (
	Go   Language = "go"
	Rust Language = "rust"
)

// Kind is what a new guest's code does.
type Kind string

// The kinds, named as the keys of a route that use them.
const (
	Classify  Kind = "classify"
	Transform Kind = "transform"
)

// Project returns a new guest's files by their slash-separated paths. It has its own copy of the SDK.
func Project(language Language, kind Kind) (map[string][]byte, error) {
	type folder struct{ from, to string }
	folders := []folder{{"sdk/" + string(language), "sdk"}, {"starters/" + string(language), "."}}
	if kind == Transform {
		// Its code replaces the classifier's.
		folders = append(folders, folder{"starters/" + string(language) + "-transform", "."})
	}
	files := map[string][]byte{}
	for _, f := range folders {
		err := fs.WalkDir(sources, f.from, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := sources.ReadFile(name)
			name = path.Join(f.to, strings.TrimSuffix(strings.TrimPrefix(name, f.from), ".in"))
			files[name] = bytes.ReplaceAll(content, []byte(`"wasmrouter/guests/sdk/go"`), []byte(`"guest/sdk"`))
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}
