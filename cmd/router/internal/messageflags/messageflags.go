// Package messageflags is the flags with which a command's user describes one message.
//
// It may import any package of engine/.
package messageflags

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/message"
)

// ErrBodyTooLarge says that --body-file holds more than the command can use.
var ErrBodyTooLarge = errors.New("the body is too large")

// Flags describe a message. A command embeds them.
type Flags struct {
	Subject  string   `short:"s" help:"The subject or routing key."`
	Header   []string `short:"H" sep:"none" placeholder:"NAME=VALUE" help:"A header. Repeat it for more."`
	ID       string   `help:"The message's id."`
	Body     string   `short:"b" xor:"body" help:"The body."`
	BodyFile string   `short:"f" xor:"body" placeholder:"FILE" help:"Read the body from a file, or from standard input if it is -."`
	Origin   string   `help:"The source stream or queue."`
	Route    string   `help:"The last route that carried it."`
	Hops     uint16   `help:"How many routes have carried it."`

	ContentType     string    `help:"An AMQP property, as are the rest."`
	ContentEncoding string    `help:"How the body is encoded."`
	Type            string    `help:"The application's name for this kind of message."`
	CorrelationID   string    `help:"The id of the request that it answers."`
	ReplyTo         string    `help:"Where a reply goes."`
	AppID           string    `help:"The application that sent it."`
	Expiration      string    `help:"Its time to live, in milliseconds."`
	Priority        uint8     `help:"From 0 to 255."`
	Timestamp       time.Time `help:"Such as 2026-01-31T12:00:00Z."`
}

// headerSeparator is not a bare colon, because a name may have one, as in cloudEvents:type.
var headerSeparator = regexp.MustCompile(`=|: `)

// Build returns the message. It reads at most maxBody bytes of a file, and fails with ErrBodyTooLarge if there are more.
func (f Flags) Build(ctx context.Context, maxBody int64) (m *message.Message, err error) {
	m = &message.Message{
		ID: f.ID, Subject: f.Subject, Origin: f.Origin, Route: f.Route, Hops: int(f.Hops), Body: []byte(f.Body),
		Properties: message.Properties{
			ContentType: f.ContentType, ContentEncoding: f.ContentEncoding, Type: f.Type, CorrelationID: f.CorrelationID,
			ReplyTo: f.ReplyTo, AppID: f.AppID, Expiration: f.Expiration, Priority: f.Priority, Timestamp: f.Timestamp,
		},
	}
	for _, header := range f.Header {
		parts := headerSeparator.Split(header, 2)
		if len(parts) != 2 || parts[0] == "" {
			return nil, admin.Usagef("--header %q must be NAME=VALUE", header)
		}
		if _, twice := m.Headers.Get(parts[0]); twice {
			return nil, admin.Usagef("--header %q is given twice, but a message has each name once", parts[0])
		}
		m.Headers = m.Headers.With(message.Header{Name: parts[0], Value: message.Text(parts[1])})
	}
	if f.BodyFile != "" {
		m.Body, err = readBody(ctx, f.BodyFile, maxBody)
	}
	return m, err
}

func readBody(ctx context.Context, path string, maxBody int64) (body []byte, err error) {
	file := os.Stdin
	if path != "-" {
		file, err = os.Open(path)
		if err != nil {
			return nil, admin.Usagef("--body-file: %w", err)
		}
		defer file.Close()
	}
	// Nothing interrupts a read from a terminal, so after Ctrl-C this ends with the process.
	done := make(chan error, 1)
	var read []byte
	go func() {
		var err error
		read, err = io.ReadAll(io.LimitReader(file, maxBody+1))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-done:
		if err == nil && int64(len(read)) > maxBody {
			err = fmt.Errorf("%w: the limit is %d KiB", ErrBodyTooLarge, maxBody>>10)
		}
		return read, err
	}
}
