package redial_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"wasmrouter/adapters/internal/redial"
)

var errRefused = errors.New("refused")

type conn struct {
	url          string
	dead, closed atomic.Bool
}

func (c *conn) Alive() bool { return !c.dead.Load() && !c.closed.Load() }
func (c *conn) Close()      { c.closed.Store(true) }

// withLink runs test on a fake clock, with a link that dials as its URLs say.
// It also fails if Close leaves a goroutine behind.
func withLink(t *testing.T, urls []string, test func(t *testing.T, l *redial.Link[*conn], dials *atomic.Int32)) {
	synctest.Test(t, func(t *testing.T) {
		var dials atomic.Int32
		l := redial.New(urls, func(ctx context.Context, url string) (*conn, error) {
			dials.Add(1)
			switch url {
			case "refuses":
				return nil, errRefused
			case "silent":
				<-ctx.Done()
				return nil, ctx.Err()
			case "refuses slowly":
				time.Sleep(2 * time.Second)
				return nil, errRefused
			case "slow":
				time.Sleep(2 * time.Second)
			}
			return &conn{url: url}, nil
		})
		defer l.Close()
		test(t, l, &dials)
	})
}

func get(t *testing.T, l *redial.Link[*conn]) *conn {
	t.Helper()
	c, err := l.Get(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestCallersShareAConnectionUntilItDies(t *testing.T) {
	withLink(t, []string{"up"}, func(t *testing.T, l *redial.Link[*conn], dials *atomic.Int32) {
		for range 10 {
			go func() { _, _ = l.Get(t.Context()) }()
		}
		first := get(t, l)
		synctest.Wait()
		if get(t, l) != first || dials.Load() != 1 {
			t.Fatalf("%d dials, want one connection", dials.Load())
		}
		first.dead.Store(true)
		second := get(t, l)
		synctest.Wait()
		if second == first || !first.closed.Load() {
			t.Error("the dead connection was not replaced and closed")
		}
		l.Close()
		if _, err := l.Get(t.Context()); !errors.Is(err, net.ErrClosed) || !second.closed.Load() {
			t.Errorf("after Close: error %v, connection closed %t", err, second.closed.Load())
		}
	})
}

func TestABadURLDoesNotHideAGoodOne(t *testing.T) {
	for _, bad := range []string{"refuses", "silent"} {
		withLink(t, []string{bad, "up"}, func(t *testing.T, l *redial.Link[*conn], _ *atomic.Int32) {
			if c := get(t, l); c.url != "up" {
				t.Errorf("connected to %q", c.url)
			}
		})
	}
}

func TestARefusingBrokerIsDialledSteadily(t *testing.T) {
	withLink(t, []string{"refuses"}, func(t *testing.T, l *redial.Link[*conn], dials *atomic.Int32) {
		for range 1000 {
			if _, err := l.Get(t.Context()); !errors.Is(err, errRefused) {
				t.Fatalf("Get returned %v, want the dial's error", err)
			}
			time.Sleep(10 * time.Millisecond)
		}
		if n := dials.Load(); n != 40 {
			t.Errorf("%d dials in 10 s, want 40", n)
		}
	})
}

func TestASlowRefusalIsReported(t *testing.T) {
	withLink(t, []string{"refuses slowly"}, func(t *testing.T, l *redial.Link[*conn], _ *atomic.Int32) {
		for range 5 {
			if _, err := l.Get(t.Context()); !errors.Is(err, errRefused) {
				t.Fatalf("Get returned %v, want the dial's error", err)
			}
		}
	})
}

func TestGetGivesUpOnASilentBroker(t *testing.T) {
	withLink(t, []string{"silent"}, func(t *testing.T, l *redial.Link[*conn], _ *atomic.Int32) {
		began := time.Now()
		if _, err := l.Get(t.Context()); err == nil || time.Since(began) != 3*time.Second {
			t.Errorf("Get returned %v after %s, want an error after 3s", err, time.Since(began))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := l.Get(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Get returned %v, want its context's error", err)
		}
	})
}

func TestASlowHandshakeIsUsedAndNotReplaced(t *testing.T) {
	withLink(t, []string{"slow"}, func(t *testing.T, l *redial.Link[*conn], dials *atomic.Int32) {
		first := get(t, l)
		time.Sleep(time.Minute)
		if dials.Load() != 2 || get(t, l) != first {
			t.Errorf("%d dials; want 2, and the first connection still in use", dials.Load())
		}
	})
}
