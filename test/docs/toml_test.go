package docs

import (
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"wasmrouter/engine/config"
)

// defaults has the brokers and the route that a block gets if it lacks its own.
const defaults = `
brokers.nats.url = "nats://127.0.0.1:4222"
brokers.rabbit.url = "amqp://127.0.0.1:5672/"
routes.example.from = { broker = "nats", stream = "EXAMPLE" }
routes.example.to.out = { broker = "rabbit", queue = "example" }
`

type tree = map[string]any

func parse(t *testing.T, text string) (file tree) {
	t.Helper()
	if _, err := toml.Decode(text, &file); err != nil {
		t.Fatal(err)
	}
	return file
}

// complete makes a whole routes file of a block. It adds nothing to a block that has both brokers and routes, unless that block is marked.
func complete(t *testing.T, block Block) tree {
	t.Helper()
	text := block.Text
	if table, ok := strings.CutPrefix(block.Marker, "in="); ok {
		text = "[" + table + "]\n" + text
	} else if block.Marker != "" && block.Marker != "fragment" {
		t.Fatalf("unknown marker %q: use fragment or in=TABLE", block.Marker)
	}
	file, extra := parse(t, text), parse(t, defaults)
	if block.Marker == "" && file["brokers"] != nil && file["routes"] != nil {
		return file
	}
	brokers := extra["brokers"].(tree)
	own, _ := file["brokers"].(tree)
	for name, broker := range own {
		brokers[name] = broker
	}
	file["brokers"] = brokers
	if file["routes"] == nil {
		file["routes"] = extra["routes"]
	}
	if file["store"] == nil {
		file["store"] = tree{"broker": "nats"}
	}
	return file
}

// replaceCredentials points each credential at a file that exists.
func replaceCredentials(table tree, file string) {
	for key, value := range table {
		if inner, ok := value.(tree); ok {
			replaceCredentials(inner, file)
		} else if strings.HasSuffix(key, "_file") || key == "ca" || key == "cert" || key == "key" {
			table[key] = file
		}
	}
}

func write(t *testing.T, content []byte) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "example.toml")
	if err := os.WriteFile(name, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func validate(t *testing.T, file tree) error {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(path.Join(root, "deploy/routes.schema.json"))
	if err != nil {
		t.Fatal(err)
	}
	data, err := json.Marshal(file)
	if err != nil {
		t.Fatal(err)
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(string(data)))
	if err != nil {
		t.Fatal(err)
	}
	return schema.Validate(value)
}

func checkRoutes(t *testing.T, block Block) {
	file := complete(t, block)
	if err := validate(t, file); err != nil {
		t.Errorf("the schema refuses it: %v", err)
	}
	if strings.HasPrefix(block.At, "docs/reference/configuration.md:") || strings.Contains(block.Text, `"size/guest.wasm"`) {
		return // engine/config and test/kit load these
	}
	for _, variable := range regexp.MustCompile(`\$\{(\w+)\}`).FindAllStringSubmatch(block.Text, -1) {
		t.Setenv(variable[1], "example")
	}
	replaceCredentials(file["brokers"].(tree), write(t, []byte("example")))
	text, err := toml.Marshal(file)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := config.Load(write(t, text)); err != nil {
		t.Errorf("%v\nin:\n%s", err, text)
	}
}

func checkCases(t *testing.T, block Block) {
	plan, err := config.Load(path.Join(root, "routes.toml"))
	if err == nil {
		_, err = config.LoadCases(write(t, []byte(block.Text)), plan)
	}
	if err != nil {
		t.Error(err)
	}
}

func TestTOMLLoads(t *testing.T) {
	blocks := []Block{{At: "routes.toml", Language: "toml", Text: read(t, "routes.toml")}}
	for _, page := range Pages(t, root) {
		blocks = append(blocks, page.Blocks...)
	}
	checked := 0
	for _, block := range blocks {
		if block.Language != "toml" {
			continue
		}
		checked++
		t.Run(block.At, func(t *testing.T) {
			if parse(t, block.Text)["cases"] != nil {
				checkCases(t, block)
			} else {
				checkRoutes(t, block)
			}
		})
	}
	if checked < 2 {
		t.Error("no TOML block was found")
	}
}

func TestSchemaChecksValues(t *testing.T) {
	for line, valid := range map[string]bool{
		`routes.example.drain_timeout = "1m30s"`:           true,
		`routes.example.drain_timeout = "${DRAIN}"`:        true,
		`routes.example.unmatched = "${UNMATCHED:-park}"`:  true,
		`routes.example.to.out.key = ""`:                   true,
		`guests."größe" = { file = "g", memory = "1GiB" }`: true,
		`guests.g = { file = "g", memory = "1GB" }`:        false,
		`guests.g = {}`:                           false,
		`routes.example.drain_timeout = "30"`:     false,
		`routes.example.unmatched = "keep"`:       false,
		`routes.example.in_flight = 0`:            false,
		`routes.example.in_flight = 65536`:        false,
		`routes.example.ordered = "true"`:         false,
		`routes.example.retry.delays = []`:        false,
		`routes.example.retry.delays = ["soon"]`:  false,
		`routes.example.qeueu = "q"`:              false,
		`routes.other.from = { broker = "nats" }`: false,
	} {
		text := strings.Replace(defaults, `to.out = { broker = "rabbit", queue = "example" }`, `to.out.broker = "rabbit"`, 1)
		if err := validate(t, parse(t, text+line)); (err == nil) != valid {
			t.Errorf("%s: want valid %t, got %v", line, valid, err)
		}
	}
}
