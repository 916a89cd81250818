package natsconn

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/config"
)

// clusterReplicas is how many copies a stream gets in a cluster, unless the routes file says otherwise.
const clusterReplicas = 3

// DescribeStream names a stream as its users know it, for Capabilities.ToCreate and for the log.
func DescribeStream(name string) string {
	if bucket, ok := strings.CutPrefix(name, "KV_"); ok {
		return fmt.Sprintf("bucket %q", bucket)
	}
	if bucket, ok := strings.CutPrefix(name, "OBJ_"); ok {
		return fmt.Sprintf("object store %q", bucket)
	}
	return fmt.Sprintf("stream %q", name)
}

// CreateDeclared creates a user's stream that was found to be missing.
func (c *Conn) CreateDeclared(ctx context.Context, s config.Stream) (jetstream.Stream, error) {
	stream, err := c.CreateStreamWithShare(ctx, declaredConfig(s), LargeShare)
	switch {
	case HasCode(err, CodeSubjectOverlap):
		return nil, overlapError(s, "that stream")
	case HasCode(err, CodeNotClustered):
		return nil, notClusteredError(s)
	case s.MaxBytes > 0 && IsTooLarge(err):
		return nil, tooLargeError(s, "the account or the server")
	}
	return stream, err
}

func declaredConfig(s config.Stream) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: s.Name, Subjects: s.Subjects, Storage: jetstream.FileStorage, MaxAge: s.MaxAge, MaxBytes: s.MaxBytes, Replicas: s.Replicas,
	}
}

func overlapError(s config.Stream, other string) error {
	return ConfigErrorf(s.Key+".create", "stream %q cannot be created, because another stream already takes some of %q: name %s, or use other subjects", s.Name, s.Subjects, other)
}

func notClusteredError(s config.Stream) error {
	return ConfigErrorf(s.Key+".create", "stream %q cannot have %d replicas, because the server is not in a cluster: remove replicas", s.Name, s.Replicas)
}

func tooLargeError(s config.Stream, limitedBy string) error {
	return ConfigErrorf(s.Key+".create", "stream %q cannot have a max_bytes of %d, because %s does not allow that much: lower max_bytes", s.Name, s.MaxBytes, limitedBy)
}

// IsTooLarge reports whether a stream was not created because of its max_bytes.
func IsTooLarge(err error) bool {
	return HasCode(err, CodeNoStorageLeft) || HasCode(err, CodeMaxBytesTooLarge)
}

// CreateStream is CreateStreamWithShare for a stream of small messages.
func (c *Conn) CreateStream(ctx context.Context, conf jetstream.StreamConfig) (jetstream.Stream, error) {
	return c.CreateStreamWithShare(ctx, conf, MediumShare)
}

// CreateStreamWithShare creates a stream, and logs that. With no Replicas it gets three in a cluster that has room
// for them. With no MaxBytes it gets its share of an account that requires one. A stream with
// a max_bytes refuses new messages when it is full. A stream that appeared meanwhile is left as it is.
func (c *Conn) CreateStreamWithShare(ctx context.Context, conf jetstream.StreamConfig, share Share) (jetstream.Stream, error) {
	chooseReplicas := conf.Replicas == 0 && c.MayBeClustered()
	if chooseReplicas {
		conf.Replicas = clusterReplicas
	}
	stream, err := c.createWithinLimits(ctx, conf, share)
	if chooseReplicas && (HasCode(err, CodeNoSuitablePeers) || HasCode(err, CodeNotClustered) || HasCode(err, CodeNoLimitsForReplicas)) {
		conf.Replicas = 1
		stream, err = c.createWithinLimits(ctx, conf, share)
	}
	switch {
	case errors.Is(err, jetstream.ErrStreamNameAlreadyInUse):
		return c.JS.Stream(ctx, conf.Name)
	case HasCode(err, CodeTooManyStreams):
		return nil, fmt.Errorf("creating stream %q: %w: raise the account's max_streams, or delete a stream", conf.Name, err)
	case err != nil:
		return nil, fmt.Errorf("creating stream %q: %w", conf.Name, err)
	}
	c.logCreated(stream.CachedInfo())
	return stream, nil
}

// MayBeClustered is false if JetStream is seen to be a single server. A single leaf node announces
// a cluster too, and a domain may be a cluster that this server is not in.
func (c *Conn) MayBeClustered() bool { return c.ConnectedClusterName() != "" || c.IsRemote() }

// createWithinLimits chooses a max_bytes only after the server has asked for one.
func (c *Conn) createWithinLimits(ctx context.Context, conf jetstream.StreamConfig, share Share) (jetstream.Stream, error) {
	if conf.MaxBytes > 0 {
		conf.Discard = jetstream.DiscardNew
	}
	stream, err := c.requestCreation(ctx, conf)
	if !HasCode(err, CodeMaxBytesRequired) {
		return stream, err
	}
	conf.Discard, conf.MaxBytes = jetstream.DiscardNew, c.Limits(ctx, conf.Replicas).maxBytes(share)
	for {
		// The server's own limit cannot be seen, and not every user may see the account's.
		stream, err = c.requestCreation(ctx, conf)
		noRoom := IsTooLarge(err) || HasCode(err, CodeNoSuitablePeers)
		if !noRoom || conf.MaxBytes/4 < minMaxBytes {
			return stream, err
		}
		conf.MaxBytes /= 4
	}
}

// requestCreation does not wait for an answer that NATS has denied.
func (c *Conn) requestCreation(ctx context.Context, conf jetstream.StreamConfig) (stream jetstream.Stream, err error) {
	err = c.FailIfDenied(ctx, c.APISubject("STREAM.CREATE", conf.Name), func(ctx context.Context) (err error) {
		stream, err = c.JS.CreateStream(ctx, conf)
		return err
	})
	return stream, err
}

// logCreated logs a stream once. The server also answers with success if the same stream exists, as when two routes create it at once.
func (c *Conn) logCreated(info *jetstream.StreamInfo) {
	c.mu.Lock()
	logged := c.created[info.Config.Name].Equal(info.Created)
	c.created[info.Config.Name] = info.Created
	c.mu.Unlock()
	if !logged {
		c.changes.Created(DescribeStream(info.Config.Name))
	}
}
