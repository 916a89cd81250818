// Package imports checks that the product's imports point inward.
package imports

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "wasmrouter/"

func under(pkg string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return pkg == tree || strings.HasPrefix(pkg, tree+"/") })
}

// breach says which rule forbids pkg to import dep, or "" if none does. Only
// direct imports are judged, so the rules also close each indirect path.
func breach(pkg, dep string) string {
	own, inModule := strings.CutPrefix(dep, module)
	switch {
	case under(pkg, "engine") && under(dep, "github.com/nats-io", "github.com/rabbitmq"):
		return "the engine imports no broker client"
	case under(pkg, "engine") && inModule && !under(own, "engine"):
		return "the engine imports nothing else of this module"
	case under(dep, "github.com/tetratelabs/wazero") && !under(pkg, "engine/sandbox"):
		return "only engine/sandbox imports wazero"
	case !inModule:
		return ""
	case under(own, "engine/sandbox") && !under(pkg, "engine/sandbox", "cmd"):
		return "only the command imports engine/sandbox, which brings wazero"
	case under(pkg, "adapters/contract"):
		return ""
	case under(own, "test", "adapters/contract"):
		return "production code imports no test code"
	case under(pkg, "adapters") && under(own, "adapters") && !under(own, "adapters/redial", "adapters/handoff") && adapter(pkg) != adapter(own):
		return "adapters share code only through adapters/redial and adapters/handoff"
	}
	return ""
}

func adapter(pkg string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(pkg, "adapters/"), "/")
	return name
}

func TestRules(t *testing.T) {
	for _, c := range []struct {
		pkg, dep string
		allowed  bool
	}{
		{"engine", "github.com/nats-io/nats.go/jetstream", false},
		{"engine/parking", "github.com/rabbitmq/amqp091-go", false},
		{"engine/config", module + "adapters/redial", false},
		{"engine", "github.com/tetratelabs/wazero/api", false},
		{"engine", module + "engine/sandbox", false},
		{"adapters/nats/headers", module + "adapters/rabbit", false},
		{"adapters/redial", module + "adapters/nats", false},
		{"cmd/router", module + "adapters/contract", false},
		{"adapters/rabbit", module + "test/brokers", false},
		{"engine/sandbox/meter", "github.com/tetratelabs/wazero", true},
		{"adapters/nats", module + "adapters/nats/headers", true},
		{"adapters/rabbit", module + "adapters/redial", true},
		{"adapters/contract", module + "test/brokers", true},
		{"cmd/router", module + "engine/sandbox", true},
	} {
		if rule := breach(c.pkg, c.dep); (rule == "") != c.allowed {
			t.Errorf("%s importing %s: breach is %q, want allowed = %t", c.pkg, c.dep, rule, c.allowed)
		}
	}
}

// The files are parsed, not loaded, so build constraints hide none of them.
func TestImportsPointInward(t *testing.T) {
	root := os.DirFS("../..")
	for _, tree := range []string{"engine", "adapters", "cmd"} {
		err := fs.WalkDir(root, tree, func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.Name() == "testdata":
				return fs.SkipDir
			case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
				return nil
			}
			file, err := parser.ParseFile(token.NewFileSet(), path.Join("../..", name), nil, parser.ImportsOnly)
			if err != nil {
				return err
			}
			for _, spec := range file.Imports {
				dep, _ := strconv.Unquote(spec.Path.Value) // The parser has checked it.
				if rule := breach(path.Dir(name), dep); rule != "" {
					t.Errorf("%s imports %s: %s", name, dep, rule)
				}
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	}
}
