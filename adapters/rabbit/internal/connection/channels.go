package connection

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A broker's channel_max limits the channels of one connection. Channels that are kept open go
// to further connections when one is full. Those that serve one request wait for each other.

const (
	// maxSpareLinks bounds the further connections of one kind.
	maxSpareLinks = 256
	// channelPoll is how often a request looks for a free channel.
	channelPoll = 5 * time.Millisecond
)

// awaitChannel opens a channel as soon as one is free. It runs within Start, whose timeout ends the wait.
func (c *Conn) awaitChannel() (*amqp.Channel, error) {
	for {
		ch, err := c.Channel()
		if !errors.Is(err, amqp.ErrChannelMax) {
			return ch, err
		}
		time.Sleep(channelPoll)
	}
}

// reserveChannel reports whether one more channel may be kept open. A quarter are left for single requests.
func (c *Conn) reserveChannel() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	limit := int(c.Config.ChannelMax)
	c.kept = slices.DeleteFunc(c.kept, (*amqp.Channel).IsClosed)
	if len(c.kept)+c.opening >= max(1, limit*3/4) {
		return false
	}
	c.opening++
	return true
}

// endReservation follows reserveChannel. kept is nil if no channel was opened.
func (c *Conn) endReservation(kept *amqp.Channel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.opening--
	if kept != nil {
		c.kept = append(c.kept, kept)
	}
}

// spareLinks are the further connections of one kind. Each is made when it is first needed.
type spareLinks struct {
	name    string
	newLink func(name string) *Link

	mu     sync.Mutex
	links  []*Link
	closed bool
}

// get returns a link that exists, or the next one.
func (s *spareLinks) get(index int) (*Link, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, net.ErrClosed
	}
	if index == len(s.links) {
		s.links = append(s.links, s.newLink(s.name+" "+strconv.Itoa(index+2)))
	}
	return s.links[index], nil
}

func (s *spareLinks) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, link := range s.links {
		link.Close()
	}
}

// openWhereRoom calls open with link's connection, and then with each spare one, until one has room for a channel.
func openWhereRoom[T any](ctx context.Context, cl *Client, link *Link, spare *spareLinks, open func(*Conn) (T, error)) (T, error) {
	var none T
	for next := 0; ; next++ {
		c, err := cl.Connect(ctx, link)
		if err != nil {
			return none, err
		}
		opened, err := open(c)
		if !errors.Is(err, amqp.ErrChannelMax) || next == maxSpareLinks {
			return opened, err
		}
		link, err = spare.get(next)
		if err != nil {
			return none, err
		}
	}
}

// OpenAdminChannel is Conn.OpenChannel on a connection that never publishes, which it also returns.
func (cl *Client) OpenAdminChannel(ctx context.Context, prepare func(*amqp.Channel) error) (*Conn, *amqp.Channel, error) {
	var conn *Conn
	ch, err := openWhereRoom(ctx, cl, cl.admin, cl.moreAdmin, func(c *Conn) (*amqp.Channel, error) {
		conn = c
		return c.OpenChannel(ctx, prepare)
	})
	return conn, ch, err
}
