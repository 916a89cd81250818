// Package recipes runs the routes that the README and docs/ show. A recipe is one such toml block.
// Its test routes messages, makes one fail and be parked, and then redrives that message.
// The recipes that change messages are instead held to the messages that their page shows.
package recipes

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"wasmrouter/test/docs"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }

const root = "../.."

// recipeTests has a test for each block, by its page and the names of its routes.
var recipeTests = map[string]func(*recipe){
	"README.md orders":                       testOrders,
	"docs/guests.md events":                  testPolicyGuest,
	"docs/guests.md uploads":                 testStarterGuest,
	"docs/migrating.md orders":               testShovel,
	mirrorRecipe:                             testMirror,
	"docs/reference/configuration.md orders": testOrders,
	"docs/reference/edits.md orders":         testEditsReference,
	"docs/reference/templates.md orders":     testTemplatesReference,
	"docs/reference/templates.md back,there": testEscapeReference,
	"docs/routes.md by-region":               testByRegion,
	"docs/routes.md billing,search":          testSeparateRoutes,
	"docs/tutorial.md orders":                testTutorial,
}

// deadLetterPage has recipes that need a failing application. test/deadletters runs them.
const deadLetterPage = "docs/dead-letters.md"

// routeBlock is a toml block that has routes.
type routeBlock struct {
	docs.Block
	// key is the block's key in recipeTests.
	key string
}

func routeBlocks(t *testing.T) (all []routeBlock) {
	t.Helper()
	for _, page := range docs.Pages(t, root) {
		for _, block := range page.Blocks {
			if block.Language != "toml" || page.Path == deadLetterPage || page.Path == changesPage {
				continue
			}
			if routes := parse(t, block.Text).child("routes"); len(routes) > 0 {
				all = append(all, routeBlock{block, page.Path + " " + strings.Join(slices.Sorted(maps.Keys(routes)), ",")})
			}
		}
	}
	return all
}

func blockText(t *testing.T, key string) string {
	t.Helper()
	for _, block := range routeBlocks(t) {
		if block.key == key {
			return block.Text
		}
	}
	t.Fatalf("no page has the recipe %q", key)
	return ""
}

// pageCalls returns the arguments of each call of a program that a page shows, in order.
func pageCalls(t *testing.T, page, program string) (calls [][]string) {
	t.Helper()
	for _, block := range docs.ReadPage(t, root, page).Blocks {
		calls = append(calls, docs.Calls(t, block.Script(), program)...)
	}
	return calls
}

// pageCommand returns the arguments of the first router command on a page that has all the words.
func pageCommand(t *testing.T, page string, words ...string) []string {
	t.Helper()
	for _, args := range pageCalls(t, page, "router") {
		if !slices.ContainsFunc(words, func(word string) bool { return !slices.Contains(args, word) }) {
			return args
		}
	}
	t.Fatalf("%s has no command with %q", page, words)
	return nil
}

func TestEveryRecipeHasATest(t *testing.T) {
	for _, block := range routeBlocks(t) {
		if recipeTests[block.key] == nil {
			t.Errorf("%s: no test runs these routes: add %q to recipeTests", block.At, block.key)
		}
	}
	for key := range recipeTests {
		blockText(t, key)
	}
}

func TestRecipe(t *testing.T) {
	t.Parallel()
	for _, block := range routeBlocks(t) {
		if test := recipeTests[block.key]; test != nil {
			t.Run(strings.TrimPrefix(block.key, "docs/"), func(t *testing.T) {
				t.Parallel()
				test(newRecipe(t, block.Text))
			})
		}
	}
}
