package main

import (
	"fmt"
	"strings"

	"github.com/alecthomas/kong"
)

// examples holds the command lines that end each command's help, by its path.
var examples = map[string][]string{
	"": {
		"router check --live    # validate routes.toml against the brokers",
		"router run             # route until Ctrl-C",
		"router status          # see each route",
		"router parked          # see what could not be delivered",
	},
	"run":            {"router run", "router run -c /etc/router/routes.toml --log-format json"},
	"check":          {"router check", "router check --live --json"},
	"test":           {"router test", "router test orders.test.toml -c orders.toml"},
	"eval":           {`router eval 'body.qty * body.price' --body '{"qty": 2, "price": 9.5}'`, "router eval 'map(body.events, .id)' --body-file batch.json"},
	"status":         {"router status --watch", "router status --json"},
	"tail":           {"router tail orders", "router tail orders --where 'body.amount > 100' --limit 1 --json"},
	"console":        {"router console", "router console --read-only --listen :8480 --tls-cert cert.pem --tls-key key.pem --token-file token"},
	"pause":          {"router pause orders"},
	"resume":         {"router resume orders"},
	"reload":         {"router check --live && router reload"},
	"graph":          {"router graph > routes.mmd"},
	"parked":         {"router parked", "router parked list --route orders", "router parked show 42"},
	"parked summary": {"router parked --since 2h", "router parked --route orders --by body.shop"},
	"parked list":    {"router parked list --route orders --reason unroutable", "router parked list --where 'body.amount > 100' --json"},
	"parked show":    {"router parked show 42", "router parked show 42 --body > body.bin"},
	"parked export":  {"router parked export --route orders > incident.jsonl"},
	"parked import":  {"router parked import fixed.jsonl", "router parked export | jq -c '.body_json.qty = 1' | router parked import -"},
	"parked edit":    {"router parked edit 42 --note 'wrong address'"},
	"parked purge":   {"router parked purge --route orders --until 30d"},
	"redrive": {
		"router redrive --route orders --reason refused --dry-run",
		"router redrive --route orders --since 2h --rate 200 --op lost-binding",
		"router redrive --op lost-binding    # resume it",
		"router redrive --cause ae62f51f96 --set 'body.qty=int(body.qty)' --dry-run",
		"router redrive --route old-orders --through orders",
	},
	"replay":     {"router replay orders --since 2h --dry-run", "router replay orders --from-seq 1000 --to-seq 2000 --rate 200"},
	"ops":        {"router ops", "router ops cancel lost-binding"},
	"ops list":   {"router ops --json"},
	"ops show":   {"router ops show lost-binding"},
	"ops cancel": {"router ops cancel lost-binding"},
	"guest":      {"router guest new size && make -C size", "router guest run size/guest.wasm --body hello"},
	"guest new":  {"router guest new size --lang rust", "router guest new items --kind transform"},
	"guest run":  {"router guest run guest.wasm --subject orders.new -H Region=eu --body hello", "router guest run guest.wasm --reason unroutable"},
	"move": {
		"router move --from 'amqp://ops:${PASSWORD}@localhost' --from-queue orders --to backup.jsonl",
		"router move --from backup.jsonl --to nats://localhost --to-subject 'restored.{subject}' --rate 200",
	},
	"schema": {"router schema > routes.schema.json    # then begin routes.toml with: #:schema ./routes.schema.json"},
	"completion": {
		"source <(router completion bash)    # in ~/.bashrc",
		"source <(router completion zsh)     # in ~/.zshrc, after compinit",
		"router completion fish > ~/.config/fish/completions/router.fish",
	},
}

func helpWithExamples(options kong.HelpOptions, ctx *kong.Context) error {
	if err := kong.DefaultHelpPrinter(options, ctx); err != nil {
		return err
	}
	path := ""
	if command := ctx.Selected(); command != nil {
		path = command.Path()
	}
	_, err := fmt.Fprintf(ctx.Stdout, "\nExamples:\n  %s\n", strings.Join(examples[path], "\n  "))
	return err
}
