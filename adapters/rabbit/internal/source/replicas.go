package source

import (
	"context"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
)

// deniedWait is how long a user that may not declare the replicas' queue waits to try again.
const deniedWait = 5 * time.Minute

// replicas counts the deployment's routers on a broker, as the consumers of one empty queue.
//
// When a replica ends, the others must take over the retry queues that it declared. They
// cannot simply keep asking for those, because the broker logs an error for each missing queue.
type replicas struct {
	mu   sync.Mutex
	conn *connection.Conn
	ch   *amqp.Channel
	// next is when to count again.
	next time.Time
	// count is 0 while it is unknown. generation rises whenever a replica may have ended.
	count, generation int
}

// poll counts the replicas if that is due, and returns the generation.
func (r *replicas) poll(ctx context.Context, client *connection.Client, deployment string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Now().Before(r.next) {
		return r.generation
	}
	count, err := r.countConsumers(ctx, client, "router."+deployment+".replicas")
	switch {
	case connection.ReplyCode(err) == amqp.AccessRefused:
		r.next = time.Now().Add(deniedWait) // such a user has no retry queues either
	case errors.Is(err, context.Canceled): // one route has ended, and the next to ask tries again
	case err != nil:
		r.next = time.Now().Add(5 * maintainInterval)
		r.generation++
	default:
		r.next = time.Now().Add(maintainInterval / 2)
		if count != r.count {
			r.generation++
		}
	}
	r.count = count
	return r.generation
}

func (r *replicas) countConsumers(ctx context.Context, client *connection.Client, queue string) (int, error) {
	if r.ch == nil || r.ch.IsClosed() {
		r.generation++
		var err error
		r.conn, r.ch, err = client.OpenAdminChannel(ctx, func(ch *amqp.Channel) error {
			if _, err := ch.QueueDeclare(queue, true, true, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic}); err != nil {
				return err
			}
			if err := ch.Qos(1, 0, false); err != nil {
				return err
			}
			_, err := ch.Consume(queue, "router.replica", false, false, false, false, nil)
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	ch := r.ch
	var found amqp.Queue
	done := r.conn.Start(func() (err error) {
		found, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	})
	select {
	case err := <-done:
		return found.Consumers, err
	case <-ctx.Done():
		r.ch = nil // its next call would get the answer to this one
		r.conn.Start(func() error {
			<-done
			return ch.Close()
		})
		return 0, ctx.Err()
	}
}

// alone reports whether this router is known to be the only one.
func (r *replicas) alone() bool {
	if !r.mu.TryLock() {
		return false
	}
	defer r.mu.Unlock()
	return r.count == 1
}
