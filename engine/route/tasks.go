package route

import (
	"context"
	"errors"
	"fmt"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// taskRunner carries out the machine's tasks. It is safe for concurrent use.
type taskRunner struct {
	route    *Route
	pipeline *pipeline.Pipeline
	observer Observer
	// retryQueues is nil if the source has none.
	retryQueues broker.RetryQueues
}

func newTaskRunner(r *Route, retryQueues broker.RetryQueues) *taskRunner {
	t := &taskRunner{route: r, observer: r.Observer, retryQueues: retryQueues}
	if t.observer == nil {
		t.observer = noObserver{}
	}
	t.pipeline = pipeline.New(r.Rules, TimedGuests(r.Guests, t.observer))
	t.pipeline.Tracer = r.Tracer
	return t
}

// run carries out one task, and returns the event that answers it.
func (t *taskRunner) run(ctx context.Context, task delivery.Task) delivery.Event {
	switch task := task.(type) {
	case delivery.Park:
		return delivery.TaskAnswered{ID: task.ID, Evidence: t.park(ctx, task)}
	case delivery.ScheduleRetry:
		var retrier broker.Retrier = t.route.Attempts
		if task.Copy {
			retrier = t.retryQueues
		}
		return delivery.TaskAnswered{ID: task.ID, Evidence: retrier.Schedule(ctx, task.Delivery, task.Progress, task.Delay)}
	case delivery.LoadProgress:
		progress, unreadable, err := loadProgress(ctx, t.route.Attempts, task.Delivery)
		if err != nil {
			return unreachable(task.ID, fmt.Errorf("reading a message's attempts from the store: %w", err))
		}
		return delivery.ProgressLoaded{ID: task.ID, Progress: progress, Failure: unreadable}
	case delivery.Reprocess:
		result, err := t.pipeline.Process(ctx, task.Delivery)
		if err != nil {
			return unreachable(task.ID, err)
		}
		return delivery.Reprocessed{ID: task.ID, Result: result}
	case delivery.AskPolicy:
		advice, err := t.pipeline.AskPolicy(ctx, task.Result, task.Failure, task.Attempts)
		if err != nil {
			return unreachable(task.ID, err)
		}
		return delivery.PolicyAnswered{ID: task.ID, Advice: advice}
	case delivery.CheckOutput:
		return delivery.OutputChecked{Output: task.Output, Err: t.route.Outputs[task.Output].Prepare(ctx)}
	default:
		panic(fmt.Sprintf("the route cannot run a task of type %T", task))
	}
}

func unreachable(id uint64, err error) delivery.Event {
	return delivery.TaskAnswered{ID: id, Evidence: broker.Unsent(broker.Unreachable, err.Error())}
}

func (t *taskRunner) park(ctx context.Context, task delivery.Park) broker.Evidence {
	task.Message.Guests = t.pipeline.Digests(task.Classified, task.AskedPolicy)
	return t.route.Parker.Park(ctx, task.Message)
}

// loadProgress tells an entry that cannot be read, which is the message's failure, from a store that does not answer.
func loadProgress(ctx context.Context, attempts AttemptStore, d *broker.Delivery) (broker.Progress, *message.Failure, error) {
	progress, err := attempts.Load(ctx, d)
	if unreadable, ok := errors.AsType[*message.Failure](err); ok {
		return broker.Progress{}, unreadable, nil
	}
	return progress, nil, err
}
