package natsconn

import (
	_ "unsafe" // for go:linkname

	natsgo "github.com/nats-io/nats.go"
)

// PublishNoResponders sends the status that a server sends for a request that nobody subscribes to. headerLines
// is empty, or has whole lines of further headers.
//
// A server makes that status only for the connection that asked, but it passes on one that a client has written. The code
// must be on the first line of the header block: the JavaScript client, for one, takes a header "Status: 503" for an empty answer.
func (c *Conn) PublishNoResponders(subject, headerLines string) error {
	return publishRaw(c.Conn, subject, "", false, []byte("NATS/1.0 503\r\n"+headerLines+"\r\n"), nil)
}

// publishRaw is the method behind all of the client's publishes. The exported ones write the first line of the header block
// themselves, and beneath the client the socket may carry TLS or WebSocket frames. The compiler cannot check this
// signature, so TestPublishRawMatchesTheClient compares it with the client's source.
//
//go:linkname publishRaw github.com/nats-io/nats%2ego.(*Conn).publish
func publishRaw(nc *natsgo.Conn, subject, reply string, validateReply bool, header, data []byte) error
