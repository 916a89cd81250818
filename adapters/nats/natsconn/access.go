package natsconn

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
)

const (
	// reservedReply begins the reply subjects that a server keeps for itself. It drops a
	// client's message that has one, but only after it has checked the message's subject.
	reservedReply = "_R_."
	// userInfoSubject is where the server tells a user its own permissions.
	userInfoSubject = "$SYS.REQ.USER.INFO"
	// answerGrace is how long an answer that the server gives at once is waited for.
	answerGrace = 2 * time.Second
)

// CheckPublish fails if this user may not publish, or send requests, to one of the subjects, and
// names all that are denied. It takes a round trip or two and changes nothing, whatever the subjects
// are: no stream and no subscriber gets a message. The subjects must have no wildcards.
//
// For a user with restricted permissions each subject is a line in the server's log, so this is for
// `check --live`, and for learning that a denial has ended.
func (c *Conn) CheckPublish(ctx context.Context, subjects ...string) error {
	if len(subjects) == 0 || c.mayPublishAnywhere(ctx) {
		return nil
	}
	denied, err := c.deniedAmong(ctx, subjects)
	if err != nil || len(denied) == 0 {
		return err
	}
	return deniedError(denied...)
}

func deniedError(denied ...string) error {
	noun, pronoun := "subject", "it"
	if len(denied) > 1 {
		noun, pronoun = "subjects", "them"
	}
	for i, subject := range denied {
		denied[i] = strconv.Quote(subject)
	}
	return &broker.OutageError{Cause: broker.Denied, Err: fmt.Errorf(
		"NATS denies this user the %s %s: allow %s in the user's publish permissions", noun, strings.Join(denied, ", "), pronoun)}
}

// mayPublishAnywhere reports whether the server says that this user has no publish permissions to check.
func (c *Conn) mayPublishAnywhere(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, answerGrace)
	defer cancel()
	var answer struct {
		Data *struct {
			Permissions struct {
				Publish map[string]json.RawMessage `json:"publish"`
			} `json:"permissions"`
		} `json:"data"`
	}
	err := c.UnlessDenied(ctx, userInfoSubject, func(ctx context.Context) error { return c.request(ctx, userInfoSubject, nil, &answer) })
	return err == nil && answer.Data != nil && len(answer.Data.Permissions.Publish) == 0
}

// deniedAmong sends each subject a message with a reserved reply. The server answers
// each with one error, which names the subject if that is denied, and the reply if it is not.
func (c *Conn) deniedAmong(ctx context.Context, subjects []string) (denied []string, err error) {
	replies := reservedReply + "router-check." + rand.Text() + "."
	unanswered := map[string]string{} // subjects by reply; c.mu guards it and denied
	var probes []*natsgo.Msg
	for i, subject := range slices.Compact(slices.Sorted(slices.Values(subjects))) {
		// Should a server ever pass it on, a stream refuses the header, and the API refuses the body.
		probe := &natsgo.Msg{Subject: subject, Reply: replies + strconv.Itoa(i), Data: []byte("{"),
			Header: natsgo.Header{jetstream.ExpectedStreamHeader: {"*"}}}
		probes, unanswered[probe.Reply] = append(probes, probe), subject
	}
	answered, allAnswered := context.WithCancel(ctx)
	defer allAnswered()
	stop := c.OnDenied(func(named string) {
		for reply, subject := range unanswered {
			if c.DenialMatches(subject, named) {
				denied = append(denied, named)
				delete(unanswered, reply)
			}
		}
		delete(unanswered, named)
		if len(unanswered) == 0 {
			allAnswered()
		}
	})
	err = c.WithTimeout(ctx, APITimeout, func(ctx context.Context) error {
		for _, probe := range probes {
			if err := c.PublishMsg(probe); err != nil {
				return err
			}
		}
		return c.FlushWithContext(ctx)
	})
	if err == nil {
		// Every error has arrived, but the client hands them over on a goroutine of its own.
		select {
		case <-answered.Done():
		case <-time.After(answerGrace): // the account maps a subject to another, which the error names
		}
		err = ctx.Err()
	}
	stop()
	return denied, err
}

// checkInbox fails if this user may not subscribe to its replies. Every request would then time out.
func (c *Conn) checkInbox(ctx context.Context) error {
	sub, err := c.SubscribeSync(c.NewInbox() + ".*")
	if err != nil {
		return err
	}
	if err := errors.Join(sub.Unsubscribe(), c.FlushWithContext(ctx)); err != nil {
		return err
	}
	if errors.Is(c.LastError(), natsgo.ErrPermissionViolation) {
		return fmt.Errorf("%w to %q, where it gets its replies: if it may subscribe to, say, \"_INBOX_a.>\", set inbox_prefix = \"_INBOX_a\"; or allow it %[2]q",
			errInboxDenied, c.inboxPrefix+">")
	}
	return nil
}

var errInboxDenied = errors.New("NATS denies this user a subscription")
