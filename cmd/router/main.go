// Command router moves messages between NATS JetStream and RabbitMQ along the
// routes in a TOML file.
//
// This package has only flags, printing and wiring, with one file a command. The work is done by
// engine/supervisor and engine/admin. It may import any package of the product, and only wiring.go names an adapter.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"slices"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"wasmrouter/cmd/router/internal/completion"
	"wasmrouter/engine/admin"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/route"
)

// The exit statuses.
const (
	exitFailed = 1
	exitUsage  = 2
)

// globals are the flags of every command.
type globals struct {
	Config    string `short:"c" default:"routes.toml" placeholder:"FILE" help:"The routes file (default: routes.toml)."`
	LogFormat string `enum:"text,json" default:"text" env:"ROUTER_LOG_FORMAT" help:"Write logs as text or json."`
	LogLevel  string `enum:"debug,info,warn,error" default:"info" env:"ROUTER_LOG_LEVEL" help:"Log from debug, info, warn or error up."`

	progress progressPrinter
	// tracing is nil unless the process exports traces.
	tracing route.Tracing
}

type commands struct {
	globals
	Version kong.VersionFlag `help:"Print the version, the commit and Go's version."`

	Run     runCommand     `cmd:"" help:"Route messages until SIGTERM or Ctrl-C, then drain."`
	Check   checkCommand   `cmd:"" help:"Validate the routes file and its guests."`
	Test    testCommand    `cmd:"" help:"Run the cases in routes.test.toml through the routes and guests, with no broker."`
	Eval    evalCommand    `cmd:"" help:"Try an expression on a message, with no routes file."`
	Parked  parkedCommand  `cmd:"" help:"Look at, edit, export, import or purge messages that could not be delivered."`
	Status  statusCommand  `cmd:"" help:"Show each route across all replicas."`
	Tail    tailCommand    `cmd:"" help:"Watch a sample of a route's live messages, and where each went."`
	Console consoleCommand `cmd:"" help:"Serve the web console and its API."`
	Pause   pauseCommand   `cmd:"" help:"Stop a route on every replica, until resume."`
	Resume  resumeCommand  `cmd:"" help:"Start a paused or halted route again."`
	Reload  reloadCommand  `cmd:"" help:"Make every replica read its routes file and guests again."`
	Graph   graphCommand   `cmd:"" help:"Draw the routes, as Mermaid."`
	Redrive redriveCommand `cmd:"" help:"Send parked messages through their route again."`
	Replay  replayCommand  `cmd:"" help:"Send a range of a route's source stream through it again."`
	Ops     opsCommand     `cmd:"" help:"Show the journal of redrives, replays and purges."`
	Move    moveCommand    `cmd:"" help:"Move a backlog between queues, streams and files, with no routes file."`
	Guest   guestCommand   `cmd:"" help:"Write a guest, or try one on a message."`

	Schema     schemaCommand     `cmd:"" help:"Print the JSON Schema of the routes file, for editors."`
	Completion completionCommand `cmd:"" help:"Print a completion script for bash, zsh or fish."`
}

func main() { os.Exit(execute(os.Args[1:])) }

func execute(args []string) int {
	// The first signal asks for a clean stop. A second ends the process as usual.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	parser := newParser(ctx)
	if len(args) == 0 {
		args = []string{"--help"}
	}
	if args[0] == completion.Verb { // half-typed words would not parse
		for _, word := range completion.Complete(parser.Model.Node, args[1:]) {
			fmt.Println(word)
		}
		return 0
	}
	command, err := parser.Parse(args)
	if err != nil {
		err = explainUsage(parser.Model.Node, args, err)
	} else {
		err = runTraced(ctx, command)
	}
	if err != nil {
		return printError(err)
	}
	return 0
}

// tracedCommands send messages, or check the setup of those that do. A mistake in an OTEL_* variable
// stops only check, because a platform may set those variables for every process.
var tracedCommands = []string{"run", "check", "redrive", "replay", "parked edit", "move", "console"}

// runTraced runs the command, and exports its last spans before it returns.
func runTraced(ctx context.Context, command *kong.Context) error {
	name := command.Selected().Path()
	if !slices.Contains(tracedCommands, name) {
		return command.Run()
	}
	g := &command.Model.Target.Addr().Interface().(*commands).globals
	flush, err := g.startTracing(ctx, name)
	switch {
	case err == nil:
		defer flush()
	case name == "check":
		return err
	default:
		g.logger().Error("traces are off", "detail", err.Error())
	}
	return command.Run()
}

func newParser(ctx context.Context) *kong.Kong {
	var cli commands
	return kong.Must(&cli, append(valueMappers(), kong.Name("router"),
		kong.Description("Moves messages between NATS JetStream and RabbitMQ, and loses none."),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(&cli.globals), kong.Vars{"version": versionLine()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}), kong.Help(helpWithExamples))...)
}

func (g *globals) deploymentOptions() deployment.Options {
	return deployment.Options{Connect: connect, Log: g.logger(), Identity: processIdentity(), Tracing: g.tracing}
}

// brokerUse says what a command does with the brokers.
type brokerUse uint8

const (
	// useNone is for a command that connects to no broker.
	useNone brokerUse = iota
	// useForCheck is for a command that must leave nothing behind.
	useForCheck
	useData
)

// withAdmin loads the routes file, calls fn, and closes what that connected to.
func (g *globals) withAdmin(ctx context.Context, use brokerUse, fn func(*admin.Admin) error) error {
	return g.withPlan(ctx, use, func(plan *config.Plan, options deployment.Options) error {
		d := deployment.New(plan, options, nil)
		defer d.Close()
		return fn(&admin.Admin{Deployment: d, Progress: &g.progress})
	})
}

// withPlan loads the routes file, and keeps its embedded brokers reachable while fn runs.
func (g *globals) withPlan(ctx context.Context, use brokerUse, fn func(*config.Plan, deployment.Options) error) error {
	plan, err := config.Load(g.Config)
	if err != nil {
		return err
	}
	if err := admin.RequireStore(plan); err != nil && use == useData {
		return err
	}
	options := g.deploymentOptions()
	closeEmbedded, err := openEmbedded(ctx, plan, use, options.Log)
	if err != nil {
		return err
	}
	defer closeEmbedded()
	return fn(plan, options)
}

// processIdentity names this process to other operators.
func processIdentity() string {
	name := fmt.Sprint(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // the user and the pid are of use without it
	return fmt.Sprintf("%s@%s (pid %d)", name, host, os.Getpid())
}

// printError prints an error and returns its exit status.
func printError(err error) int {
	status, prefix := exitFailed, "router: "
	if _, ok := errors.AsType[config.FileErrors](err); ok {
		status, prefix = exitUsage, ""
	} else if _, ok := errors.AsType[admin.UsageError](err); ok {
		status = exitUsage
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		printLine(os.Stderr, "%s%s", prefix, strings.ReplaceAll(line, "\t", "    "))
	}
	return status
}
