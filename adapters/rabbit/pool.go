package rabbit

import (
	"strconv"
	"sync"

	"wasmrouter/adapters/internal/redial"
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
	newLink func(name string) *redial.Link[*conn]

	mu     sync.Mutex
	own    int
	shared [sharedLinks]sharedLink
}

// sharedLink has a link while it has users.
type sharedLink struct {
	link  *redial.Link[*conn]
	users int
}

// lease is one session's use of a link. The last release closes the link.
type lease struct {
	link    *redial.Link[*conn]
	shared  bool
	release func()
}

// take leases a link to a route. One that must be alone is not counted.
func (p *pool) take(route string, alone bool) lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !alone && p.own == ownLinks {
		return p.share()
	}
	link := p.newLink("router route " + route)
	if alone {
		return lease{link: link, release: link.Close}
	}
	p.own++
	return lease{link: link, release: func() {
		link.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.own--
	}}
}

// share leases the link with the fewest users. The caller holds mu.
func (p *pool) share() lease {
	least := 0
	for i := range p.shared {
		if p.shared[i].users < p.shared[least].users {
			least = i
		}
	}
	slot := &p.shared[least]
	if slot.users++; slot.users == 1 {
		slot.link = p.newLink("router routes " + strconv.Itoa(least+1))
	}
	link := slot.link
	return lease{link: link, shared: true, release: func() {
		p.mu.Lock()
		slot.users--
		last := slot.users == 0
		p.mu.Unlock()
		if last {
			link.Close()
		}
	}}
}
