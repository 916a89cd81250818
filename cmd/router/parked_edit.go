package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/alecthomas/kong"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/broker"
)

type parkedEditCommand struct {
	ID       uint64 `arg:"" help:"The record's id, from parked list."`
	BodyFile string `placeholder:"FILE" help:"Take the new body from this file, and open no editor."`
	wayFlags
	Op     string `placeholder:"ID" help:"Name the operation."`
	DryRun bool   `help:"Show the difference and where the message would go, and change nothing."`
	JSON   bool   `help:"Print the summary, or with --dry-run the message, as JSON."`
	proofFlags
}

func (parkedEditCommand) Help() string {
	return "The body opens in $VISUAL or $EDITOR, decompressed. An unchanged or empty file sends nothing. " +
		"The original stays parked until the edited copy is confirmed."
}

// Validate is called by the parser.
func (parkedEditCommand) Validate(line *kong.Context) error { return refuseEmptyFlags(line) }

func (c *parkedEditCommand) flags() operationFlags {
	return operationFlags{Op: c.Op, DryRun: c.DryRun, JSON: c.JSON, proofFlags: c.proofFlags}
}

func (c *parkedEditCommand) Run(ctx context.Context, g *globals) error {
	if c.BodyFile != "" {
		_, err := c.send(ctx, g, c.BodyFile)
		return err
	}
	editor := cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"))
	if editor == "" && !isTerminal(os.Stdin) {
		return admin.Usagef("there is no editor and no terminal: set VISUAL or EDITOR, or give the new body with --body-file")
	}
	// No connection is kept while the editor is open, nor the lock on an embedded server's data.
	var original *admin.EditableBody
	err := g.withAdmin(ctx, useData, func(a *admin.Admin) (err error) {
		original, err = a.BodyToEdit(ctx, c.ID, c.way(), c.flags().options())
		return err
	})
	if err != nil {
		return err
	}
	// The folder is private too, for the editor's own copies.
	dir, err := os.MkdirTemp("", "router-edit-")
	if err != nil {
		return err
	}
	path := filepath.Join(dir, fmt.Sprintf("parked-%d.txt", c.ID))
	if original.IsJSON {
		path = filepath.Join(dir, fmt.Sprintf("parked-%d.json", c.ID))
	}
	keep, err := c.editAndSend(ctx, g, cmp.Or(editor, "vi"), path, original.Text)
	if !keep {
		return errors.Join(err, os.RemoveAll(dir))
	}
	kept := fmt.Sprintf("your edit is kept in %[1]s\nto send that file, run this command again with --body-file %[1]s", broker.ShellWord(path))
	if err != nil {
		return fmt.Errorf("%w\n%s", err, kept)
	}
	fmt.Fprintln(os.Stderr, kept)
	return nil
}

// editAndSend reports whether the file has an edit that was not sent.
func (c *parkedEditCommand) editAndSend(ctx context.Context, g *globals, editor, path, text string) (keep bool, err error) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return false, err
	}
	// The shell reads the variable, as it does for git, so it can have arguments and quotes. An editor is never killed with an edit in it.
	command := exec.CommandContext(context.WithoutCancel(ctx), "sh", "-c", editor+` "$@"`, "sh", path)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	if c.JSON {
		command.Stdout = os.Stderr
	}
	if err := command.Run(); err != nil {
		saved, readErr := readEditedBody(path)
		return readErr == nil && string(saved) != text, fmt.Errorf("the editor %q failed, so nothing was sent: %w", editor, err)
	}
	return c.send(ctx, g, path)
}

// send reports whether the file has an edit that was not sent.
func (c *parkedEditCommand) send(ctx context.Context, g *globals, path string) (keep bool, err error) {
	saved, err := readEditedBody(path)
	if err != nil {
		return !errors.Is(err, os.ErrNotExist), admin.Usagef("the new body cannot be read: %w", err)
	}
	err = g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		planned, err := a.PlanEdit(ctx, c.ID, saved, c.way(), c.flags().options())
		if err != nil {
			return err
		}
		keep = c.DryRun || !planned.Runnable()
		return c.flags().execute(ctx, g, planned)
	})
	if errors.Is(err, admin.ErrBodyUnchanged) || errors.Is(err, admin.ErrBodyEmpty) {
		printLine(c.flags().proseWriter(), "Nothing was sent, because %v. Record %d stays parked.", err, c.ID)
		return false, nil
	}
	return keep || err != nil, err
}

// readEditedBody reads one byte more than admin takes, so that a larger file is refused there.
func readEditedBody(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, admin.MaxEditedBody+1))
}
