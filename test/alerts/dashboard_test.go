//go:build sdk

package alerts

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

type query struct{ Expr, LegendFormat string }

var (
	selector = regexp.MustCompile(`(router_\w+)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)(?:=~|!~|!=|=)"([^"]*)"`)
	grouping = regexp.MustCompile(`by \(([^)]*)\)|\{\{(\w+)\}\}`)
	// Every replica reports the same value of these.
	summedShared = regexp.MustCompile(`sum( by \([^)]*\) )?\(router_(backlog|retrying|parked)_messages`)
)

func TestDashboard(t *testing.T) {
	t.Parallel()
	root, err := brokers.Root()
	rig.Must(t, err)
	queries := readQueries(t, filepath.Join(root, "deploy", "dashboard.json"))

	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, q := range queries {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, strings.ReplaceAll(q.Expr, "$__rate_interval", "1m"))
	}
	path := filepath.Join(t.TempDir(), "queries.yml")
	rig.Must(t, os.WriteFile(path, []byte(rules), 0o600))
	if out, err := exec.CommandContext(t.Context(), promtool(t, root), "check", "rules", path).CombinedOutput(); err != nil {
		t.Errorf("a query is not PromQL: %v\n%s", err, out)
	}

	scraped := scrape(t)
	for _, q := range queries {
		for _, problem := range scraped.problems(q) {
			t.Errorf("%s: %s", q.Expr, problem)
		}
	}
}

// readQueries returns those of the panels, and the one behind the variable $route.
func readQueries(t *testing.T, path string) (queries []query) {
	t.Helper()
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []query
		}
		Templating struct {
			List []struct{ Name, Query string }
		}
	}
	rig.Must(t, json.Unmarshal(text, &dashboard))
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		queries = append(queries, panel.Targets...)
	}
	variable := regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`).FindStringSubmatch(dashboard.Templating.List[1].Query)
	return append(queries, query{Expr: fmt.Sprintf("max by (%s) (%s)", variable[2], variable[1])})
}

// series has the values of each label of each metric.
type series map[string]map[string][]string

// scrape runs a router with a guest, a parked message and a request, since some metrics appear only with those.
func scrape(t *testing.T) series {
	t.Helper()
	r := rig.New(t)
	r.AddTriage()
	web := r.Listen()
	r.Routes(rig.Brokers + rig.HTTP + `
		[guests.triage]
		file = "guests/triage.wasm"
		config = { threshold = 1000 }
		timeout = "10s"
		[routes.orders]
		from = ` + rig.FromStream + `
		classify = "triage"
		to.normal = ` + rig.ToQueue + `
		to.review = ` + rig.ToQueue + `
		retry = { attempts = 1 }
		[requests.price]
		from = { broker = "nats", subject = "price" }
		to.server = { broker = "nats", subject = "server.price" }`)
	r.Start("orders", "price")
	r.PublishNATS("in.new", []rig.Message{{ID: "bad", Body: []byte("not JSON")}})
	page := web.WaitFor(t, "/metrics", http.StatusOK, "router_parked_total{", "router_parked_messages{", "router_backlog_messages{", "router_retrying_messages{")

	all := series{}
	for line := range strings.Lines(page) {
		if !strings.HasPrefix(line, "router_") {
			continue
		}
		found := selector.FindStringSubmatch(line)
		if all[found[1]] == nil {
			all[found[1]] = map[string][]string{}
		}
		for _, label := range matcher.FindAllStringSubmatch(found[2], -1) {
			all[found[1]][label[1]] = append(all[found[1]][label[1]], label[2])
		}
	}
	return all
}

// problems lists the metrics, labels and values that the query names and the scrape does not have.
func (s series) problems(q query) (problems []string) {
	var shown []string
	for _, found := range grouping.FindAllStringSubmatch(q.Expr+q.LegendFormat, -1) {
		shown = append(shown, strings.Split(found[1]+found[2], ", ")...)
	}
	selectors := selector.FindAllStringSubmatch(q.Expr, -1)
	if len(selectors) == 0 {
		problems = append(problems, "it names no metric of the router")
	}
	if summedShared.MatchString(q.Expr) {
		problems = append(problems, "it counts the same messages once for each replica")
	}
	for _, found := range selectors {
		name := found[1]
		labels, ok := s[name]
		if !ok {
			problems = append(problems, "there is no metric "+name)
		}
		if labels["route"] != nil && q.LegendFormat != "" && !strings.Contains(found[2], `route=~"$route"`) {
			problems = append(problems, name+" ignores the variable $route")
		}
		for _, label := range shown {
			if len(labels) > 0 && labels[label] == nil {
				problems = append(problems, name+" has no label "+label)
			}
		}
		for _, label := range matcher.FindAllStringSubmatch(found[2], -1) {
			for value := range strings.SplitSeq(label[2], "|") {
				if !slices.Contains(labels[label[1]], value) && (value != "$route" || labels[label[1]] == nil) {
					problems = append(problems, fmt.Sprintf("%s has no series with %s=%q", name, label[1], value))
				}
			}
		}
	}
	return problems
}
