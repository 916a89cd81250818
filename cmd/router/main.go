// Command router moves messages between NATS JetStream and RabbitMQ along the
// routes in a TOML file.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"wasmrouter/engine/config"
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
}

type commands struct {
	globals
	Version kong.VersionFlag `help:"Print the version, the commit and Go's version."`

	Run     runCommand     `cmd:"" help:"Route messages until SIGTERM or Ctrl-C, then drain."`
	Check   checkCommand   `cmd:"" help:"Validate the routes file and its guests."`
	Test    testCommand    `cmd:"" help:"Run the cases in routes.test.toml through the routes and guests, with no broker."`
	Parked  parkedCommand  `cmd:"" help:"Look at, export or purge messages that could not be delivered."`
	Status  statusCommand  `cmd:"" help:"Show each route across all replicas."`
	Pause   pauseCommand   `cmd:"" help:"Stop a route on every replica, until resume."`
	Resume  resumeCommand  `cmd:"" help:"Start a paused or halted route again."`
	Graph   graphCommand   `cmd:"" help:"Draw the routes, as Mermaid."`
	Redrive redriveCommand `cmd:"" help:"Send parked messages through their route again."`
	Replay  replayCommand  `cmd:"" help:"Send a range of a route's source stream through it again."`
	Ops     opsCommand     `cmd:"" help:"Show the journal of redrives, replays and purges."`
	Guest   guestCommand   `cmd:"" help:"Write a guest, or try one on a message."`

	Schema     schemaCommand     `cmd:"" help:"Print the JSON Schema of the routes file, for editors."`
	Completion completionCommand `cmd:"" help:"Print a completion script for bash, zsh or fish."`
}

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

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
	if args[0] == completeVerb { // half-typed words would not parse
		for _, word := range complete(parser.Model.Node, args[1:]) {
			fmt.Println(word)
		}
		return 0
	}
	command, err := parser.Parse(args)
	if err != nil {
		return report(usagef("%w (see router --help)", err))
	}
	return report(command.Run())
}

func newParser(ctx context.Context) *kong.Kong {
	var cli commands
	return kong.Must(&cli, kong.Name("router"),
		kong.Description("Moves messages between NATS JetStream and RabbitMQ, and loses none."),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(&cli.globals), kong.Vars{"version": versionLine()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}), kong.Help(helpWithExamples))
}

// report prints an error and returns its exit status.
func report(err error) int {
	if err == nil {
		return 0
	}
	status, prefix := exitFailed, "router: "
	if _, ok := errors.AsType[config.FileErrors](err); ok {
		status, prefix = exitUsage, ""
	} else if _, ok := errors.AsType[usageError](err); ok {
		status = exitUsage
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(os.Stderr, prefix+harmless(strings.ReplaceAll(line, "\t", "    ")))
	}
	return status
}
