// Package move carries out `router move`: it sends what a queue, a stream or a file holds through a route
// that has one output and no store. source.go stands between the backlog and the route, discard.go guards
// against a destination that discards, and fileinput.go and fileoutput.go are the ends that are files.
//
// It may import message, expr, config, broker, pipeline, delivery, route, export and deployment.
package move

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/route"
	"wasmrouter/internal/display"
)

// Move is one run of `router move`.
type Move struct {
	Plan    *config.MovePlan
	Connect deployment.Connect
	// Tracing is nil unless the process exports traces.
	Tracing route.Tracing
	// Where is nil to select every message, and Limit is 0 for no limit.
	Where  *expr.Condition
	Limit  uint64
	DryRun bool
	// AllowCopies and AllowDiscard are the flags of those names.
	AllowCopies, AllowDiscard bool
	// MaxWait is how long the destination may take no message before the move gives up.
	MaxWait time.Duration
	Watcher Watcher
}

// Watcher is told how a move goes. Warn may be called at any time, and the others by one goroutine at a time.
type Watcher interface {
	Warn(text string)
	Started(total uint64)
	// Settled has the outcomes of selected messages, and the counts that include them. An error stops the move.
	Settled(outcomes []Outcome, counts Counts) error
}

// Result is what became of a message.
type Result string

// The results of selected messages.
const (
	Moved     Result = "moved"
	WouldMove Result = "would_move"
	// Failed and Left both stay at the source. A message is Left if the move stopped without knowing that the destination has it.
	Failed Result = "failed"
	Left   Result = "left"
)

// notSelected is the result of a message that the condition or the limit passes over.
const notSelected Result = ""

// Outcome is what became of one selected message.
type Outcome struct {
	Result    Result `json:"result"`
	MessageID string `json:"message_id"`
	Subject   string `json:"subject"`
	// Position is the sequence in a stream, or the line in a file.
	Position uint64 `json:"position,omitempty"`
	// Address and Exchange are where a dry run would send the message.
	Address  string `json:"address,omitempty"`
	Exchange string `json:"exchange,omitempty"`
	Reason   string `json:"reason,omitempty"`
	Detail   string `json:"detail,omitempty"`
}

// Counts sum up a move.
type Counts struct {
	// Total is what the source had at the start, and Read how many of those have a result.
	Total uint64 `json:"total"`
	Read  uint64 `json:"read"`
	// Moved counts, in a dry run, those that would be.
	Moved      uint64 `json:"moved"`
	Failed     uint64 `json:"failed"`
	Left       uint64 `json:"left"`
	PassedOver uint64 `json:"passed_over"`
	// Deduplicated counts those among Moved that the destination stream already had.
	Deduplicated uint64 `json:"deduplicated"`
}

func (c *Counts) add(result Result) {
	c.Read++
	switch result {
	case Moved, WouldMove:
		c.Moved++
	case Failed:
		c.Failed++
	case Left:
		c.Left++
	case notSelected:
		c.PassedOver++
	}
}

var errInterrupted = errors.New("interrupted: the rest stays at the source")

// Run carries out the move. The counts are nil if it could not begin. Otherwise
// there is also an error unless it reached its end and every selected message was moved.
func (m *Move) Run(ctx context.Context) (*Counts, error) {
	// A route's log would speak of parking and retries, so the watcher is told instead.
	log := slog.New(slog.DiscardHandler)
	brokers, _ := m.Connect(m.Plan.Plan, nil, func(incident broker.Incident) { m.Watcher.Warn(incident.Detail) }, log)
	for _, adapter := range brokers {
		defer adapter.Close()
	}
	conf := m.Plan.Route()
	var backlog broker.Backlog = &fileInput{path: m.Plan.FromFile}
	if conf.From.Broker != nil {
		backlog = brokers[conf.From.Broker].(broker.BacklogBroker).Backlog(conf)
	}
	file := newFileOutput(m.Plan.ToFile, m.Watcher.Warn)
	defer file.close()
	var output broker.Output = file
	if to := conf.To[0]; to.Broker != nil {
		output = brokers[to.Broker].Output(conf, to)
	}

	readsToKeep := m.DryRun || m.Where != nil
	info, err := backlog.Open(ctx, readsToKeep && m.AllowCopies)
	if err != nil {
		return nil, inFlags("from", err)
	}
	if m.Where != nil && !m.DryRun && !m.AllowCopies && info.Keeping == broker.ByCopy {
		err := fmt.Errorf("--where: %s, so it might drop the messages that are passed over. %s", info.DeliveryLimit, whereAdvice)
		return nil, errors.Join(err, backlog.Close(context.WithoutCancel(ctx)))
	}
	found, err := m.prepare(ctx, output)
	if err != nil {
		return nil, errors.Join(inFlags("to", err), backlog.Close(context.WithoutCancel(ctx)))
	}
	for _, warning := range info.Warnings {
		m.Watcher.Warn(warning)
	}
	m.Watcher.Started(info.Messages)
	if m.DryRun && !m.AllowCopies && info.Keeping != broker.InPlace {
		m.Watcher.Warn(fmt.Sprintf("the destination is checked, but no message was read, because that would change it: %s. %s", info.DeliveryLimit, dryRunAdvice(info.Keeping)))
		return &Counts{Total: info.Messages}, backlog.Close(context.WithoutCancel(ctx))
	}
	s := newSource(m, backlog, info)
	s.file, s.destinationLength = file, m.newLengthCheck(ctx, brokers[conf.To[0].Broker], found)
	err = s.run(ctx, &route.Route{Rules: &conf.Rules, Outputs: []broker.Output{output}, Log: log, Tracer: route.TracerFor(m.Tracing, conf)})
	err = errors.Join(err, m.saveAtRisk(backlog.Close(context.WithoutCancel(ctx))))
	if s.counts.Failed > 0 {
		err = errors.Join(err, fmt.Errorf("%s could not be delivered, and stayed at the source", display.Plural(s.counts.Failed, "message")))
	}
	return &s.counts, err
}

const whereAdvice = "Show a higher limit with --from-management-url or --from-delivery-limit, or add --allow-copies to replace each with a copy at the queue's tail"

func dryRunAdvice(keeping broker.Keeping) string {
	if keeping == broker.ByCopy {
		return "Add --allow-copies to read the messages, and replace each with a copy at the queue's tail"
	}
	return "Add --allow-copies to read the messages, which uses up a delivery of each, and replaces those near the limit with copies at the queue's tail"
}

// prepare makes sure of the destination before any message is taken. A dry run creates nothing.
func (m *Move) prepare(ctx context.Context, output broker.Output) (broker.Capabilities, error) {
	found, err := output.Inspect(ctx)
	if err != nil {
		return found, err
	}
	if err := m.checkRisks(found); err != nil {
		return found, err
	}
	if err := output.CheckAccess(ctx); err != nil || m.DryRun {
		return found, err
	}
	return found, output.Prepare(ctx)
}

// inFlags words an error of one side, "from" or "to", in terms of the command's flags.
func inFlags(side string, err error) error {
	if mistake, ok := errors.AsType[*broker.ConfigError](err); ok {
		return config.FileErrors{config.MoveError(mistake.Key, mistake.Text)}
	}
	return fmt.Errorf("--%s: %s", side, config.InMoveFlags(side, deployment.Describe(err)))
}

// saveAtRisk writes the messages of a *broker.AtRiskError in err to a new file in the working directory.
func (m *Move) saveAtRisk(err error) error {
	atRisk, ok := errors.AsType[*broker.AtRiskError](err)
	if !ok {
		return err
	}
	file := newFileOutput(fmt.Sprintf("router-move-%s-%d.jsonl", time.Now().Format("20060102-150405"), os.Getpid()), m.Watcher.Warn)
	defer file.close()
	if saveErr := file.save(atRisk.Deliveries); saveErr != nil {
		return errors.Join(err, fmt.Errorf("they could not be saved: %w", saveErr))
	}
	return errors.Join(err, fmt.Errorf("they are saved in %s", file.path))
}
