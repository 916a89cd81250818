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

// layers has, for each tree of packages, the packages of engine/ that it may import. Its package comment says the same.
var layers = map[string]string{
	"internal":           "",
	"engine/message":     "",
	"engine/expr":        "message",
	"engine/config":      "message expr",
	"engine/broker":      "message config",
	"engine/store":       "message broker",
	"engine/pipeline":    "message expr config broker",
	"engine/delivery":    "message config broker pipeline",
	"engine/route":       "message expr config broker pipeline delivery",
	"engine/request":     "message expr config broker pipeline delivery route",
	"engine/export":      "message",
	"engine/tail":        "message expr broker store delivery export",
	"engine/move":        "message expr config broker pipeline delivery route export deployment",
	"engine/sandbox":     "message broker pipeline",
	"engine/attempts":    "message broker store",
	"engine/parking":     "message expr broker store delivery",
	"engine/operation":   "message expr config broker store delivery route parking",
	"engine/cluster":     "message config broker store delivery",
	"engine/deployment":  "message config broker store pipeline route request sandbox attempts parking cluster",
	"engine/admin":       "message expr config broker store pipeline delivery route request sandbox parking operation cluster deployment export tail move",
	"engine/supervisor":  "message config broker store pipeline delivery route parking cluster deployment tail",
	"adapters/internal":  "message config broker store",
	"adapters/nats":      "message config broker store",
	"adapters/rabbit":    "message config broker store",
	"adapters/telemetry": "message config broker store pipeline delivery route cluster deployment admin supervisor",
	"adapters/httpapi":   "message config broker delivery parking operation cluster deployment tail admin supervisor",
}

// libraries has the only tree that may import each of these.
var libraries = map[string]string{
	"github.com/nats-io": "adapters/nats", "github.com/rabbitmq": "adapters/rabbit", "github.com/Azure/go-amqp": "adapters/rabbit",
	"github.com/tetratelabs/wazero": "engine/sandbox", "github.com/prometheus": "adapters/telemetry", "go.opentelemetry.io": "adapters/telemetry",
}

func under(pkg, tree string) bool { return pkg == tree || strings.HasPrefix(pkg, tree+"/") }

func layerOf(pkg string) string {
	for layer := range layers {
		if under(pkg, layer) {
			return layer
		}
	}
	return ""
}

// violation says which rule forbids pkg to import dep, or "" if none does. Only
// direct imports are judged, so the rules also close each indirect path.
func violation(pkg, dep string) string {
	for library, user := range libraries {
		if under(dep, library) && !under(pkg, user) {
			return "only " + user + " imports " + library
		}
	}
	own, inModule := strings.CutPrefix(dep, module)
	layer := layerOf(pkg)
	switch {
	case inModule && under(own, "test"):
		return "the product imports no test code"
	case under(pkg, "cmd"):
		return ""
	case layer == "":
		return "this package has no entry in layers"
	case !inModule, under(own, layer), under(own, "internal"), under(pkg, "adapters") && under(own, "adapters/internal"):
		return ""
	case !slices.Contains(strings.Fields(layers[layer]), strings.TrimPrefix(layerOf(own), "engine/")):
		return layer + " may import only these of engine/: " + layers[layer]
	}
	return ""
}

func TestRules(t *testing.T) {
	for _, c := range []struct {
		pkg, dep string
		allowed  bool
	}{
		{"engine/route", "github.com/nats-io/nats.go/jetstream", false},
		{"engine/route", "github.com/tetratelabs/wazero/api", false},
		{"engine/delivery", module + "engine/route", false},
		{"engine/config", module + "adapters/internal/redial", false},
		{"engine/admin", module + "adapters/nats", false},
		{"engine/new", "fmt", false},
		{"adapters/nats/natswire", module + "adapters/rabbit", false},
		{"adapters/nats", module + "engine/parking", false},
		{"cmd/router", module + "test/contract", false},
		{"engine/sandbox/meter", "github.com/tetratelabs/wazero", true},
		{"adapters/nats", module + "adapters/nats/natswire", true},
		{"adapters/rabbit", module + "adapters/internal/redial", true},
		{"engine/route", module + "engine/delivery", true},
		{"cmd/router", module + "adapters/nats", true},
	} {
		if rule := violation(c.pkg, c.dep); (rule == "") != c.allowed {
			t.Errorf("%s importing %s: the violation is %q, want allowed = %t", c.pkg, c.dep, rule, c.allowed)
		}
	}
}

// The files are parsed, not loaded, so build constraints hide none of them.
func TestImportsPointInwardAndEveryPackageSaysSo(t *testing.T) {
	root := os.DirFS("../..")
	comments := map[string]string{}
	for _, tree := range []string{"engine", "adapters", "cmd", "internal"} {
		err := fs.WalkDir(root, tree, func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.Name() == "testdata":
				return fs.SkipDir
			case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
				return nil
			}
			file, err := parser.ParseFile(token.NewFileSet(), path.Join("../..", name), nil, parser.ImportsOnly|parser.ParseComments)
			if err != nil {
				return err
			}
			comments[path.Dir(name)] += file.Doc.Text()
			for _, spec := range file.Imports {
				dep, _ := strconv.Unquote(spec.Path.Value) // The parser has checked it.
				if rule := violation(path.Dir(name), dep); rule != "" {
					t.Errorf("%s imports %s: %s", name, dep, rule)
				}
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	}
	for pkg, comment := range comments {
		if !strings.Contains(comment, "import") {
			t.Errorf("%s needs a package comment that says what it is for and what it may import", pkg)
		}
	}
}
