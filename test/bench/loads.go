package main

import "slices"

// A load is a row of the comparison with Bento.
type load struct {
	name string
	trial
}

func realistic(name string, w way, does work, size, n int) load {
	t := plain(router, w, size, n)
	t.work = does
	return load{name, t}
}

func nearLoads(o options) []load {
	ordered := plain(router, n2r, kib, o.n)
	ordered.order = keyMix{keys: 1000}
	return []load{
		realistic("NATS to NATS", n2n, forward, kib, 2*o.n),
		realistic("RabbitMQ to NATS", r2n, forward, kib, o.n),
		realistic("NATS to RabbitMQ", n2r, forward, kib, o.n),
		realistic("when on a body field", n2n, choice, kib, o.n),
		realistic("The same with 17 KiB", n2n, choice, 17*kib, o.n/5),
		realistic("Remove a field and set one", n2n, editing, kib, o.n),
		realistic("A Go classifier", n2n, triage, kib, o.n),
		{"Order for each of 1,000 keys", ordered},
	}
}

func farLoads(o options) []load {
	loads := []load{
		{"40 ms away, NATS to RabbitMQ", plain(router, n2r, kib, 3*o.n)},
		{"40 ms away, RabbitMQ to NATS", plain(router, r2n, kib, 3*o.n)},
		{"40 ms away, NATS to NATS, 17 KiB", plain(router, n2n, 17*kib, o.n)},
	}
	for i := range loads {
		loads[i].far = true
	}
	return loads
}

// chosenLoads leaves out those whose names do not match the flag -load.
func chosenLoads(o options, all []load) []load {
	return slices.DeleteFunc(all, func(l load) bool { return !o.load.MatchString(l.name) })
}

// forBento returns Bento's trial of the load.
func (l load) forBento() trial {
	t := l.trial
	t.who = bento
	if t.order.keys > 0 {
		t.n /= 10 // it moves one message for each round trip
	}
	return t
}

// besideBento has a group for each load, with Bento as the base if there is one.
func besideBento(loads func(options) []load) func(options) [][]trial {
	return func(o options) (groups [][]trial) {
		for _, l := range chosenLoads(o, loads(o)) {
			var group []trial
			if o.bento != "" {
				group = append(group, l.forBento())
			}
			group = append(group, l.trial)
			for _, path := range o.baselines {
				l.who = contender(path)
				group = append(group, l.trial)
			}
			groups = append(groups, group)
		}
		return groups
	}
}
