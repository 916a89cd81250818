package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
)

// sampling is the percentage of messages that are traced.
type sampling int

const untraced sampling = 0

func (s sampling) String() string { return fmt.Sprintf("%d%% traced", int(s)) }

// spanCounter is an OTLP receiver that only counts bytes, so that it takes little of the router's CPU.
type spanCounter struct {
	*httptest.Server
	bytes atomic.Int64
}

func startSpanCounter() *spanCounter {
	c := new(spanCounter)
	c.Server = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body) // the router is killed at the end of its trial
		c.bytes.Add(n)
	}))
	return c
}

func (env *trialEnv) traceVariables() []string {
	if env.receiver == nil {
		return []string{"OTEL_TRACES_EXPORTER=none"}
	}
	return []string{
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + env.receiver.URL, "OTEL_BSP_SCHEDULE_DELAY=200",
		"OTEL_TRACES_SAMPLER=parentbased_traceidratio", fmt.Sprintf("OTEL_TRACES_SAMPLER_ARG=%g", float64(env.trial.sampling)/100),
		// A span that is dropped costs less than one that is exported, so the queue has room for all.
		fmt.Sprintf("OTEL_BSP_MAX_QUEUE_SIZE=%d", max(2*env.trial.n, 2048)),
	}
}

// awaitSpans checks that the trial measured a router that exports. A small sample may have no span.
func (env *trialEnv) awaitSpans() error {
	const enoughSampled = 20
	if env.trial.n*int(env.trial.sampling)/100 < enoughSampled {
		return nil
	}
	return env.children[0].Await(stallTimeout, func() error {
		if env.receiver.bytes.Load() == 0 {
			return errors.New("no span was exported")
		}
		return nil
	})
}
