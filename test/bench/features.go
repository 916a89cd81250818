package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"os/exec"

	"github.com/nats-io/nats.go"
)

const (
	fanOutWidth = 10
	// parkedStream is where the router parks, under its default name.
	parkedStream = "router_parked"
)

// features compares each kind of work with the plain route, for small bodies and for large ones.
func features(o options) (groups [][]trial) {
	for _, scale := range []struct{ size, n int }{{kib, o.n}, {40 * kib, o.n / 10}} {
		load := func(w way, does work, share int) load {
			return realistic(string(does), w, does, scale.size, max(scale.n/share, 10))
		}
		groups = append(groups,
			trialsOf(o, load(n2n, forward, 1), load(n2n, editing, 1), load(n2n, zipped, 4), load(n2n, split, linesOf(scale.size)*scale.n/(3*o.n)), load(n2n, masking, 4),
				load(n2n, fanOut, 8), load(n2n, tailed, 1), load(n2n, parking, 2)),
			trialsOf(o, load(n2r, forward, 1), load(n2r, retrying, 4)),
			trialsOf(o, load(r2r, forward, 1), load(r2r, retrying, 4)))
	}
	return groups
}

func trialsOf(o options, base load, others ...load) []trial {
	trials := []trial{base.trial}
	for _, l := range chosenLoads(o, others) {
		trials = append(trials, l.trial)
	}
	return trials
}

// parks reports whether the messages end in the store, and not at the route's output.
func (w work) parks() bool { return w == parking || w == retrying }

// header is that of the messages in a source stream.
func (w work) header() nats.Header {
	if w == zipped {
		return nats.Header{"Content-Encoding": {"gzip"}}
	}
	return nil
}

// encode returns a body as it is sent.
func (w work) encode(body []byte) []byte {
	if w != zipped {
		return body
	}
	var out bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed) // the level is valid, and a buffer takes every write
	_, _ = zip.Write(body)
	_ = zip.Close()
	return out.Bytes()
}

func (w work) decode(body []byte) ([]byte, error) {
	if w != zipped {
		return body, nil
	}
	zip, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(zip)
}

// startTail watches the first route of a routes file. Its CPU counts with the router's.
func (env *trialEnv) startTail(routesFile string) error {
	return env.spawn(exec.Command(env.router, "tail", "r0", "--json", "-c", routesFile))
}
