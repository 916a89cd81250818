// Package docs reads README.md and the pages under docs/, for the tests that check their examples.
// It imports nothing of this module.
package docs

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
	"unicode"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// Page is one Markdown file.
type Page struct {
	// Path is relative to the repository's root.
	Path    string
	Blocks  []Block
	Spans   []string
	Links   []string
	Anchors map[string]bool
}

// Block is a fenced block. Marker is what follows the language on its first line.
type Block struct{ At, Language, Marker, Text string }

// Pages finds and parses the pages under root.
func Pages(tb testing.TB, root string) []Page {
	tb.Helper()
	pages := []Page{ReadPage(tb, root, "README.md")}
	err := fs.WalkDir(os.DirFS(root), "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			pages = append(pages, ReadPage(tb, root, name))
		}
		return err
	})
	if err != nil {
		tb.Fatal(err)
	}
	return pages
}

// ReadPage parses one page.
func ReadPage(tb testing.TB, root, name string) Page {
	tb.Helper()
	source, err := os.ReadFile(path.Join(root, name))
	if err != nil {
		tb.Fatal(err)
	}
	page := Page{Path: name, Anchors: map[string]bool{}}
	page.visit(goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source)), source)
	return page
}

func (p *Page) visit(node ast.Node, source []byte) {
	switch node := node.(type) {
	case *ast.FencedCodeBlock:
		if node.Info != nil {
			language, marker, _ := strings.Cut(string(node.Info.Value(source)), " ")
			at := fmt.Sprintf("%s:%d", p.Path, 1+bytes.Count(source[:node.Info.Segment.Start], []byte("\n")))
			p.Blocks = append(p.Blocks, Block{at, language, marker, string(node.Lines().Value(source))})
		}
	case *ast.CodeSpan:
		p.Spans = append(p.Spans, plain(node, source))
	case *ast.Link:
		p.Links = append(p.Links, string(node.Destination))
	case *ast.Image:
		p.Links = append(p.Links, string(node.Destination))
	case *ast.Heading:
		first := slug(plain(node, source))
		anchor := first
		for n := 1; p.Anchors[anchor]; n++ {
			anchor = fmt.Sprintf("%s-%d", first, n)
		}
		p.Anchors[anchor] = true
	}
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		p.visit(child, source)
	}
}

func plain(node ast.Node, source []byte) (all string) {
	if leaf, ok := node.(*ast.Text); ok {
		return string(leaf.Value(source))
	}
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		all += plain(child, source)
	}
	return all
}

// slug makes a heading's anchor as GitHub does.
func slug(heading string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == ' ':
			return '-'
		case r == '-' || r == '_' || unicode.In(r, unicode.Letter, unicode.Digit):
			return unicode.ToLower(r)
		}
		return -1
	}, heading)
}

// Script returns the shell code in a block, if it has any. In a transcript, that is the lines after a prompt.
func (b Block) Script() (script string) {
	switch b.Language {
	case "sh", "bash", "shell":
		return b.Text
	case "console":
		for line := range strings.Lines(b.Text) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				script += command
			}
		}
	}
	return script
}

// Calls returns the arguments of each call of a program in a script, which is parsed and never run.
// Every variable has the value 1.
func Calls(tb testing.TB, script, program string) (calls [][]string) {
	tb.Helper()
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		tb.Fatalf("%v in:\n%s", err, script)
	}
	shell := &expand.Config{Env: expand.FuncEnviron(func(string) string { return "1" })}
	for node := range syntax.Preorder(file) {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			continue
		}
		words := call.Args
		if len(words) > 3 && words[0].Lit() == "sudo" && words[1].Lit() == "-u" {
			words = words[3:]
		} else if len(words) > 1 && words[0].Lit() == "sudo" {
			words = words[1:]
		}
		if len(words) > 0 && path.Base(words[0].Lit()) == program {
			args, err := expand.Fields(shell, words[1:]...)
			if err != nil {
				tb.Fatalf("%v in:\n%s", err, script)
			}
			calls = append(calls, args)
		}
	}
	return calls
}
