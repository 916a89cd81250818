package setups

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

// natsCommand finds the commands in a fix. Each ends with its last flag.
var natsCommand = regexp.MustCompile(`(?:remove (\w+) from the stream's consumer_limits with )?nats (stream|consumer) (edit|add|rm) ([\w -=]+?)(?:, and add it again with ([\w -]+))?(?:[,;]| and then|$)`)

// applyNATSFix does through the API what version 0.5 of the nats command does for each command in a fix.
// Of alternatives it takes the last.
func applyNATSFix(t *testing.T, r *rig.Rig, fix string) {
	t.Helper()
	if _, last, ok := strings.Cut(fix, ", or run "); ok {
		fix = last
	}
	commands := natsCommand.FindAllStringSubmatch(fix, -1)
	if len(commands) == 0 {
		t.Fatalf("no command in %q", fix)
	}
	for _, m := range commands {
		limit, noun, verb := m[1], m[2], m[3]
		args := strings.Split(strings.ReplaceAll(m[4]+" "+m[5], "=", " "), " --")
		names := strings.Fields(args[0])
		if noun == "consumer" {
			conf := r.Consumer(names[0], names[1]).Config
			for _, flag := range args[1:] {
				applyConsumerFlag(t, &conf, strings.TrimSpace(flag))
			}
			r.PutConsumer(names[0], conf)
			continue
		}
		conf := jetstream.StreamConfig{Name: names[0]}
		if verb != "add" {
			conf = r.Stream(names[0]).CachedInfo().Config
			conf.NoAck = conf.NoAck && limit != "" // --ack is the default, except in the editor
		}
		if verb == "rm" {
			rig.Must(t, r.JetStream().DeleteStream(t.Context(), conf.Name))
		}
		for _, flag := range args[1:] {
			applyStreamFlag(t, &conf, strings.Join(strings.Fields(flag+" "+limit), " "))
		}
		r.PutStream(conf)
	}
}

func applyStreamFlag(t *testing.T, conf *jetstream.StreamConfig, flag string) {
	t.Helper()
	switch name, value, _ := strings.Cut(flag, " "); {
	case flag == "discard new":
		conf.Discard = jetstream.DiscardNew
	case flag == "discard-per-subject":
		conf.DiscardNewPerSubject = true
	case flag == "max-age 0":
		conf.MaxAge = 0
	case flag == "max-msgs -1":
		conf.MaxMsgs = -1
	case flag == "max-bytes -1":
		conf.MaxBytes = -1
	case flag == "max-msgs-per-subject -1":
		conf.MaxMsgsPerSubject = -1
	case flag == "no-allow-rollup":
		conf.AllowRollup = false
	case flag == "subject-del-markers-ttl 0s":
		conf.SubjectDeleteMarkerTTL = 0
	case flag == "retention limits":
		conf.Retention = jetstream.LimitsPolicy
	case flag == "storage file":
		conf.Storage = jetstream.FileStorage
	case flag == "persist-mode default":
		conf.PersistMode = jetstream.DefaultPersistMode
	case flag == "interactive max_ack_pending":
		conf.ConsumerLimits.MaxAckPending = 0
	case flag == "interactive inactive_threshold":
		conf.ConsumerLimits.InactiveThreshold = 0
	case flag == "ack", flag == "no-ack":
		conf.NoAck = flag == "no-ack"
	case name == "max-consumers":
		conf.MaxConsumers, _ = strconv.Atoi(value)
	case name == "source":
		conf.Sources = []*jetstream.StreamSource{{Name: value}}
	case flag != "defaults":
		t.Fatalf("unknown flag --%s", flag)
	}
}

func applyConsumerFlag(t *testing.T, conf *jetstream.ConsumerConfig, flag string) {
	t.Helper()
	switch name, value, _ := strings.Cut(flag, " "); {
	case flag == "max-deliver -1":
		conf.MaxDeliver = -1
	case flag == "inactive-threshold -1s":
		conf.InactiveThreshold = -time.Second
	case flag == "backoff none":
		conf.BackOff = nil
	case flag == "no-headers-only":
		conf.HeadersOnly = false
	case name == "max-pending":
		conf.MaxAckPending, _ = strconv.Atoi(value)
	case name == "wait":
		conf.AckWait, _ = time.ParseDuration(value)
	default:
		t.Fatalf("unknown flag --%s", flag)
	}
}

func TestTheFixesForStreamsAndConsumersWork(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("OUT", "out")
	r.CreateStream("IN", "in")
	limits := jetstream.StreamConsumerLimits{MaxAckPending: 10, InactiveThreshold: time.Hour}
	type stream = jetstream.StreamConfig
	type consumer = jetstream.ConsumerConfig
	cases := map[string]struct {
		stream   stream
		consumer *consumer
		// from and more are further keys of the source and the route. With to, the stream is the output.
		from, more, to string
		// full means that the stream has reached its limit.
		full bool
	}{
		"age":      {stream: stream{MaxAge: time.Hour}},
		"empty":    {stream: stream{MaxMsgs: 100}},
		"full":     {stream: stream{MaxMsgs: 2, MaxBytes: 1 << 20}, full: true},
		"latest":   {stream: stream{MaxMsgsPerSubject: 1}, full: true},
		"work":     {stream: stream{MaxMsgsPerSubject: 9, Retention: jetstream.WorkQueuePolicy}},
		"rollup":   {stream: stream{AllowRollup: true}},
		"markers":  {stream: stream{AllowMsgTTL: true, SubjectDeleteMarkerTTL: time.Hour}},
		"silent":   {stream: stream{MaxAge: time.Hour, NoAck: true}},
		"counter":  {stream: stream{MaxMsgs: 100, AllowMsgCounter: true}},
		"memory":   {stream: stream{Storage: jetstream.MemoryStorage}},
		"mirror":   {stream: stream{Mirror: &jetstream.StreamSource{Name: "IN"}, MaxMsgs: 1, MaxMsgsPerSubject: 1, AllowRollup: true}},
		"interest": {stream: stream{Retention: jetstream.InterestPolicy, ConsumerLimits: limits}},
		"one":      {stream: stream{MaxConsumers: 1}, consumer: &consumer{}},
		"named":    {consumer: &consumer{MaxDeliver: 10, InactiveThreshold: time.Hour, BackOff: []time.Duration{time.Minute}}, from: ", consumer = 'app'"},
		"limited":  {stream: stream{ConsumerLimits: limits}, consumer: &consumer{}, from: ", consumer = 'app'"},
		"once":     {consumer: &consumer{MaxDeliver: 1, MaxAckPending: -1}, from: ", consumer = 'app'"},
		"headers":  {consumer: &consumer{HeadersOnly: true, MaxAckPending: -1}, from: ", consumer = 'app'"},
		"ordered":  {consumer: &consumer{}, from: ", consumer = 'app'", more: "order_by = 'subject'"},
		"wait":     {consumer: &consumer{BackOff: []time.Duration{time.Minute}, MaxAckPending: -1}, from: ", consumer = 'app', ack_wait = '10s'"},
		"noack":    {stream: stream{NoAck: true}, to: "require = 'stored'"},
		"async":    {stream: stream{PersistMode: jetstream.AsyncPersistMode}, to: "require = 'stored'"},
		"reader":   {stream: stream{Retention: jetstream.InterestPolicy}, consumer: &consumer{InactiveThreshold: time.Hour}, to: "require = 'stored'"},
	}
	routes := streamsBroker
	for name, c := range cases {
		c.stream.Name = name
		if c.stream.Mirror == nil {
			c.stream.Subjects = []string{name}
		}
		r.PutStream(c.stream)
		if c.full {
			r.PublishNATS(name, rig.Messages("old", 2, 64))
		}
		if c.consumer != nil {
			c.consumer.Durable = "app"
			r.PutConsumer(name, *c.consumer)
		}
		if c.to != "" {
			routes += streamsRoute(name, "stream = 'IN'", fmt.Sprintf("subject = %q, %s", name, c.to))
		} else {
			routes += streamsRoute(name, fmt.Sprintf("stream = %q%s", name, c.from), "subject = 'out'", c.more)
		}
	}
	r.Routes(routes)
	fixes := func() map[string][]string {
		byRoute := map[string][]string{}
		for _, part := range streamsCheck(t, r) {
			if part.Error != "" {
				byRoute[part.Route] = append(byRoute[part.Route], part.Error)
			}
			for _, risk := range part.Risks {
				byRoute[part.Route] = append(byRoute[part.Route], risk.Fix)
			}
		}
		return byRoute
	}
	printed := fixes()
	for name := range cases {
		if len(printed[name]) == 0 {
			t.Errorf("%s: no fix was printed", name)
		}
		for _, fix := range printed[name] {
			applyNATSFix(t, r, fix)
		}
	}
	rig.Equal(t, "fixes that are left", fixes(), map[string][]string{})

	for name, c := range cases {
		if c.stream.Mirror == nil && !c.stream.AllowMsgCounter && name != "silent" {
			r.PublishNATS(name, rig.Messages("new", 3, 64))
		}
	}
	rig.Equal(t, "no_ack", r.Stream("silent").CachedInfo().Config.NoAck, true)
	r.PublishNATS("in", rig.Messages("mirrored", 3, 64))
	r.WaitForStream("mirror", 3)
}

func TestTheFixForABucketLeavesItsClientsWorking(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	ctx := t.Context()
	kv, err := r.JetStream().CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "prices", TTL: time.Hour})
	rig.Must(t, err)
	files, err := r.JetStream().CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "files"})
	rig.Must(t, err)
	sealed := r.PutStream(jetstream.StreamConfig{Name: "SEALED", Subjects: []string{"sealed"}, MaxMsgsPerSubject: 1}).CachedInfo().Config
	sealed.Sealed = true
	r.PutStream(sealed)
	r.CreateStream("VALUES", "values")
	r.CreateStream("FILES", "files")
	routes := func(prefix string) {
		r.Routes(streamsBroker + streamsRoute("kv", "stream = '"+prefix+"KV_prices'", "subject = 'values'") +
			streamsRoute("files", "stream = '"+prefix+"OBJ_files'", "subject = 'files'") + streamsRoute("sealed", "stream = 'SEALED'", "subject = 'files'"))
	}
	routes("")
	for _, part := range streamsCheck(t, r) {
		for _, risk := range part.Risks {
			applyNATSFix(t, r, risk.Fix)
		}
	}
	routes("CHANGES_")
	for name, part := range streamsCheck(t, r) {
		rig.Equal(t, name, fmt.Sprint(part.Error, part.Risks), "[]")
	}
	r.Start("kv", "files", "sealed")
	for i := range 2 {
		_, err = kv.Put(ctx, "tea", []byte{byte(i)})
		rig.Must(t, err)
		_, err = files.PutString(ctx, "menu", "tea")
		rig.Must(t, err)
		r.WaitForStream("VALUES", i+1)
		r.WaitForStream("FILES", 2*(i+1)) // a chunk and its description
	}
	rig.Must(t, kv.Purge(ctx, "tea"))
	r.WaitForStream("VALUES", 3)
}
