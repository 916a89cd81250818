package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/move"
	"wasmrouter/internal/display"
)

type moveCommand struct {
	From              string `group:"Source" placeholder:"URL|FILE" help:"A broker's URL, which may name environment variables as in the routes file, or a .jsonl file."`
	FromQueue         string `group:"Source" placeholder:"NAME" help:"The queue to take messages from."`
	FromStream        string `group:"Source" placeholder:"NAME" help:"The stream to copy messages from."`
	FromDeliveryLimit uint32 `group:"Source" placeholder:"N" help:"The quorum queue's delivery limit, if the router cannot see it."`
	FromDeadLetters   bool   `group:"Source" help:"The queue holds dead letters, so {origin} is where each failed, and death says why."`

	To         string `group:"Destination" placeholder:"URL|FILE" help:"A broker's URL, or a .jsonl file to append to."`
	ToQueue    string `group:"Destination" placeholder:"TEMPLATE" help:"The queue to publish to."`
	ToExchange string `group:"Destination" placeholder:"TEMPLATE" help:"The exchange to publish to."`
	ToKey      string `group:"Destination" placeholder:"TEMPLATE" help:"The routing key for that exchange (default: {subject})."`
	ToSubject  string `group:"Destination" placeholder:"TEMPLATE" help:"The subject to publish to (default: {subject})."`
	ToStream   string `group:"Destination" placeholder:"NAME" help:"The stream that must store the messages."`
	ToRequire  string `group:"Destination" placeholder:"LEVEL" help:"The least durability: accepted, stored or replicated."`

	FromLogin loginFlags `embed:"" prefix:"from-" group:"Connecting to the source"`
	ToLogin   loginFlags `embed:"" prefix:"to-" group:"Connecting to the destination"`

	Where  string        `placeholder:"EXPR" help:"Only those for which a condition holds, such as 'body.amount > 100'."`
	Limit  positive      `placeholder:"N" help:"Only the first so many."`
	Rate   float64       `placeholder:"N" help:"At most this many messages a second."`
	Wait   time.Duration `default:"1m" placeholder:"DURATION" help:"Give up when the destination has taken nothing for this long (default: 1m)."`
	DryRun bool          `help:"Check the destination, count the messages, show where they would go, and move none."`
	Report string        `placeholder:"FILE" help:"Write a line of JSON for each selected message to this new file."`
	JSON   bool          `help:"Print the listed messages and the summary as JSON."`

	AllowCopies  bool `help:"Let --dry-run and --where read a quorum queue, even if the messages that stay must be replaced by copies at its tail."`
	AllowDiscard bool `help:"Take messages from a queue even if the destination may discard them, as under a length limit or a time to live."`
}

// loginFlags has the fields of config.MoveLogin.
type loginFlags struct {
	User          string `placeholder:"NAME" help:"The user, if the URL has none."`
	PasswordFile  string `placeholder:"FILE" help:"A file that holds the password."`
	TokenFile     string `placeholder:"FILE" help:"A file that holds a NATS token, or an OAuth 2 token for RabbitMQ."`
	CredsFile     string `placeholder:"FILE" help:"A file that holds a NATS user JWT with its seed."`
	NKeyFile      string `name:"nkey-file" placeholder:"FILE" help:"A file that holds an NKey seed."`
	TLSCA         string `name:"tls-ca" placeholder:"FILE" help:"The authorities to trust."`
	TLSCert       string `name:"tls-cert" placeholder:"FILE" help:"A client certificate."`
	TLSKey        string `name:"tls-key" placeholder:"FILE" help:"That certificate's key."`
	ManagementURL string `placeholder:"URL" help:"RabbitMQ's management API, which shows a queue's limits."`
	Domain        string `placeholder:"NAME" help:"The JetStream domain."`
	AllowInsecure bool   `help:"Permit plaintext, or no authentication, on a host that is not loopback."`
}

func (moveCommand) Help() string {
	return "It stops at what the source had when it began. A message leaves a queue only once the destination has it. A stream or a file is not changed."
}

func (c *moveCommand) Run(ctx context.Context, g *globals) (err error) {
	tuneCollector()
	m := &move.Move{
		Connect: connect, Tracing: g.tracing,
		Limit: uint64(c.Limit), DryRun: c.DryRun, MaxWait: c.Wait, AllowCopies: c.AllowCopies, AllowDiscard: c.AllowDiscard,
	}
	m.Plan, err = config.LoadMove(
		config.MoveEnd{
			URL: c.From, Queue: c.FromQueue, Stream: c.FromStream, DeliveryLimit: c.FromDeliveryLimit, DeadLetters: c.FromDeadLetters,
			Login: config.MoveLogin(c.FromLogin),
		},
		config.MoveEnd{
			URL: c.To, Queue: c.ToQueue, Exchange: c.ToExchange, Key: c.ToKey, Subject: c.ToSubject, Stream: c.ToStream, Require: c.ToRequire,
			Login: config.MoveLogin(c.ToLogin),
		}, config.Rate(c.Rate))
	if err != nil {
		return err
	}
	if c.Wait <= 0 {
		return admin.Usagef("--wait must be above zero")
	}
	if c.Where != "" {
		m.Where, err = expr.CompileCondition(c.Where)
		if err != nil {
			return admin.Usagef("--where: %w", err)
		}
	}
	printer := &movePrinter{command: c, plan: m.Plan}
	if err := printer.openReport(); err != nil {
		return err
	}
	m.Watcher = printer
	// A closed pipe or terminal would otherwise kill the move, which costs each message in flight a delivery.
	signal.Ignore(syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	counts, err := m.Run(ctx)
	return errors.Join(err, printer.finish(counts))
}

const (
	// dryRunSample is how many of the messages that would move a dry run prints, unless it prints JSON.
	dryRunSample = 20
	// progressInterval is how often progress is printed where standard error is no terminal.
	progressInterval = 10 * time.Second
)

// movePrinter implements move.Watcher.
type movePrinter struct {
	command *moveCommand
	plan    *config.MovePlan
	// report is nil without --report.
	report *os.File
	// These are set when the move starts.
	bar              *progressbar.ProgressBar
	began, printedAt time.Time
	sampled          int
}

func (p *movePrinter) openReport() (err error) {
	if p.command.Report == "" {
		return nil
	}
	p.report, err = os.OpenFile(p.command.Report, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return admin.Usagef("--report: %w", err)
	}
	report, _ := p.report.Stat()
	if destination, err := os.Stat(p.plan.ToFile); err == nil && os.SameFile(report, destination) {
		return errors.Join(admin.Usagef("--report is the destination: name another file"), p.finish(nil))
	}
	return nil
}

func (p *movePrinter) Warn(text string) {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
	printLine(os.Stderr, "Warning: %s", text)
}

func (p *movePrinter) Started(total uint64) {
	verb := "Moving"
	if p.command.DryRun {
		verb = "Dry run"
	}
	printLine(os.Stderr, "%s from %s, which has %s, to %s", verb, p.plan.From, display.Plural(total, "message"), p.plan.Route().Rules.Outputs[0].Name)
	p.began, p.printedAt = time.Now(), time.Now()
	p.bar = newBar(max(total, 1), "msg")
}

func (p *movePrinter) Settled(outcomes []move.Outcome, counts move.Counts) error {
	for _, outcome := range outcomes {
		if err := p.list(outcome); err != nil {
			return err
		}
	}
	_ = p.bar.Set64(int64(min(counts.Read, counts.Total)))
	if time.Since(p.printedAt) > progressInterval && !isTerminal(os.Stderr) {
		p.printedAt = time.Now()
		printLine(os.Stderr, "%d of %d read, %d moved", counts.Read, counts.Total, counts.Moved)
	}
	if p.report == nil {
		return nil
	}
	lines := bufio.NewWriter(p.report)
	return errors.Join(printJSON(lines, outcomes...), lines.Flush())
}

// list prints a message that was not moved.
func (p *movePrinter) list(o move.Outcome) error {
	if o.Result == move.WouldMove {
		p.sampled++
	}
	switch {
	case o.Result == move.Moved:
		return nil
	case p.command.JSON:
		return printJSON(os.Stdout, o)
	case o.Result == move.WouldMove && p.sampled > dryRunSample:
		return nil
	}
	var name []string
	switch {
	case p.plan.FromFile != "":
		name = append(name, fmt.Sprint("line ", o.Position))
	case o.Position > 0:
		name = append(name, fmt.Sprint("sequence ", o.Position))
	}
	if o.MessageID != "" {
		name = append(name, "id "+cell(o.MessageID, 80), "subject "+cell(o.Subject, 80))
	}
	what := strings.TrimSuffix(fmt.Sprintf("failed: %s: %s", o.Reason, o.Detail), ": ")
	switch o.Result {
	case move.WouldMove:
		what = "would go to " + cmp.Or(p.plan.ToFile, strings.TrimSpace(o.Exchange+" "+o.Address))
	case move.Left:
		what = "left at the source, and may be at the destination too"
	}
	_ = p.bar.Clear()
	printLine(os.Stdout, "%s: %s", strings.Join(name, ", "), what)
	return nil
}

// finish closes the report and prints the summary. counts is nil if the move did not begin.
func (p *movePrinter) finish(counts *move.Counts) (err error) {
	switch {
	case p.report == nil:
	case counts == nil:
		err = errors.Join(p.report.Close(), os.Remove(p.report.Name()))
	default:
		err = errors.Join(p.report.Sync(), p.report.Close())
	}
	if counts == nil {
		return err
	}
	_ = p.bar.Clear()
	if p.command.JSON {
		return errors.Join(err, printJSON(os.Stdout, counts))
	}
	verb := "moved"
	if p.command.DryRun {
		verb = "would move"
	}
	summary := fmt.Sprintf("%d of %d %s", counts.Moved, counts.Total, verb)
	if p.command.DryRun && counts.Read == 0 {
		printLine(os.Stdout, "%s at the source, none read", display.Plural(counts.Total, "message"))
		return err
	}
	for _, part := range []struct {
		count uint64
		what  string
	}{
		{counts.Deduplicated, "of them already in the stream"}, {counts.Failed, "failed"}, {counts.Left, "left at the source"},
		{counts.PassedOver, "passed over"}, {counts.Total - min(counts.Total, counts.Read), "not read"},
	} {
		if part.count > 0 {
			summary += fmt.Sprintf(", %d %s", part.count, part.what)
		}
	}
	printLine(os.Stdout, "%s, in %s", summary, time.Since(p.began).Round(10*time.Millisecond))
	return err
}
