package store

import "context"

// Topics is a Store whose broker also passes messages between the processes of a deployment, for `tail`.
// It stores none, and may lose any. A topic is one or more words of ASCII letters and digits, joined by dots.
//
// If the broker's user may not use the topics, the error is a *broker.OutageError with the cause Denied.
type Topics interface {
	// Subscribe returns once the broker has accepted the subscription. handle must not block.
	Subscribe(ctx context.Context, topic string, handle func(data []byte)) (Subscription, error)
	// Publish does not wait for the broker. If the broker denies it, this process's subscriptions end.
	Publish(ctx context.Context, topic string, data []byte) error
}

// Subscription receives the messages of one topic.
type Subscription interface {
	// Done is closed when the subscription has ended, and Err then says why.
	Done() <-chan struct{}
	Err() error
	Close()
}
