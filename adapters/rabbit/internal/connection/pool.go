package connection

import (
	"strconv"
	"sync"
)

const (
	// ownLinks is how many sources get a connection of their own without needing one.
	ownLinks = 16
	// sharedLinks is how many connections the rest share.
	sharedLinks = 16
)

// pool hands out the connections that sources consume on. The loss of one
// costs every message held there a delivery. So sources share only when there are many of them.
type pool struct {
	newLink func(name string) *Link

	mu     sync.Mutex
	own    int
	shared [sharedLinks]sharedLink
}

// sharedLink has a link while it has users.
type sharedLink struct {
	link  *Link
	users int
}

// Lease is one session's use of a link. The last Release closes the link.
type Lease struct {
	Link    *Link
	Shared  bool
	Release func()
}

// Lease returns a link for a route to consume on.
func (cl *Client) Lease(route string) Lease {
	p := cl.consuming
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.own == ownLinks {
		return p.share()
	}
	link := p.newLink("router route " + route)
	p.own++
	return Lease{Link: link, Release: func() {
		link.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.own--
	}}
}

// ExclusiveLease is Lease for a route that needs a connection of its own. It does not count towards ownLinks.
func (cl *Client) ExclusiveLease(route string) Lease {
	link := cl.NewLink("router route " + route)
	return Lease{Link: link, Release: link.Close}
}

// share leases the link with the fewest users. The caller holds mu.
func (p *pool) share() Lease {
	least := 0
	for i := range p.shared {
		if p.shared[i].users < p.shared[least].users {
			least = i
		}
	}
	slot := &p.shared[least]
	slot.users++
	if slot.users == 1 {
		slot.link = p.newLink("router routes " + strconv.Itoa(least+1))
	}
	link := slot.link
	return Lease{Link: link, Shared: true, Release: func() {
		p.mu.Lock()
		slot.users--
		last := slot.users == 0
		p.mu.Unlock()
		if last {
			link.Close()
		}
	}}
}
