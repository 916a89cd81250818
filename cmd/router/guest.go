package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"wasmrouter/cmd/router/internal/guestrun"
	"wasmrouter/engine/admin"
	"wasmrouter/guests"
	"wasmrouter/internal/display"
)

type guestCommand struct {
	New guestNewCommand `cmd:"" help:"Write a guest's project, SDK included."`
	Run guestRunCommand `cmd:"" help:"Show what a guest answers for one message, with its logs and time."`
}

type guestRunCommand struct{ guestrun.Flags }

func (c guestRunCommand) Run(ctx context.Context, g *globals) error {
	return c.Execute(ctx, g.Config, g.logger())
}

type guestNewCommand struct {
	Dir  string          `arg:"" help:"The folder to write. It must be new or empty."`
	Lang guests.Language `enum:"go,rust" default:"go" help:"Write it in go or rust."`
	Kind guests.Kind     `enum:"classify,transform" default:"classify" help:"Start from a guest for a route's classify or transform."`
}

func (c guestNewCommand) Run() error {
	if c.Dir == "" {
		return admin.Usagef("name the folder to write, as in: router guest new size")
	}
	dir := filepath.Clean(c.Dir)
	switch entries, err := os.ReadDir(dir); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return admin.Usagef("%w: name a new or empty folder", err)
	case len(entries) > 0:
		return admin.Usagef("%s is not empty: name a new or empty folder", dir)
	}
	files, err := guests.Project(c.Lang, c.Kind)
	if err != nil {
		return err
	}
	for name, content := range files {
		path := filepath.Join(dir, filepath.FromSlash(name))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, content, 0o644); err != nil {
			return err
		}
	}
	source, needs := "main.go", "Go 1.24 or later"
	if c.Lang == guests.Rust {
		source, needs = "src/lib.rs", "Rust's Wasm target: rustup target add wasm32-unknown-unknown"
	}
	body := "hello"
	if c.Kind == guests.Transform {
		body = `'{"items": [1, 2]}'`
	}
	fmt.Printf(`Wrote a guest. Its code is %s. Next:

  cd %s
  make test
  make    # needs %s
  router guest run guest.wasm --body %s

Then name guest.wasm as the file of a [guests.NAME] table in your routes file, and give a route %s = "NAME".
`, display.Escape(filepath.Join(dir, source)), display.Escape(shellPath(dir)), needs, body, c.Kind)
	return nil
}

var plainPath = regexp.MustCompile(`^[\w./-]+$`)

// shellPath writes a path so that it can be pasted into a shell.
func shellPath(path string) string {
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	if plainPath.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
