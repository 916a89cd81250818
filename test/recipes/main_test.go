// Package recipes runs the routes that the README and docs/ show, each through its whole life:
// flow, a failure, parking, a redrive that fails again, and a redrive that works.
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
	"README.md orders":                        testOrders,
	"docs/reference/configuration.md orders":            testOrders,
	"docs/reference/configuration.md by-region":         testByRegion,
	"docs/reference/configuration.md to-nats,to-rabbit": testMirror,
	"docs/guests.md events":                   testPolicyGuest,
	"docs/guests.md uploads":                  testStarterGuest,
	"docs/migrating.md orders":                testShovel,
}

// deadLetterPage has recipes that need a failing application. They are run beside the other tests of dead letters.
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
			if block.Language != "toml" || page.Path == deadLetterPage {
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
