package config

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"wasmrouter/engine/message"
)

// This file has the functions that keys.go names in key.check. Each tests one value.

const (
	// maxNameLength is AMQP's limit on a name or key, and JetStream's on a name.
	maxNameLength = 255
	// maxDelay is under the 32 bits of milliseconds that a RabbitMQ queue's TTL holds.
	maxDelay = 30 * 24 * time.Hour
	// maxStreamSize is far above any disk, and only keeps sums of sizes from overflowing.
	maxStreamSize = 1 << 50
)

// checkName tests that a name can be part of a subject, a consumer's name and a queue's name.
func checkName(value any) error {
	name := value.(string)
	if name == "" || len(name) > 64 || strings.ContainsFunc(name, func(r rune) bool {
		return r != '-' && r != '_' && !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit)
	}) {
		return errors.New("is not a valid name: use letters, digits, - and _, at most 64 bytes")
	}
	return nil
}

func checkJetStreamName(value any) error {
	if name := value.(string); len(name) > maxNameLength || strings.ContainsAny(name, `.*>/\`) || strings.ContainsFunc(name, isBlank) {
		return fmt.Errorf(`%.80q is not a JetStream name: use at most 255 bytes, with no white space and none of . * > / \`, name)
	}
	return nil
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }

func checkFilters(value any) error {
	subjects := value.([]string)
	for i, subject := range subjects {
		if err := respell(subject, NATS, ">", "#"); err != nil {
			return err
		}
		tokens := strings.Split(subject, ".")
		if slices.Contains(tokens, "") || slices.Contains(tokens[:len(tokens)-1], ">") || strings.ContainsFunc(subject, isBlank) {
			return fmt.Errorf("%.80q is not a subject: join tokens with single dots, with no white space, and put > only last", subject)
		}
		if j := slices.IndexFunc(subjects[:i], func(s string) bool { return message.SubjectsOverlap(s, subject) }); j >= 0 {
			return fmt.Errorf("%.80q and %.80q overlap, which a consumer's filters may not: keep one that covers both", subjects[j], subject)
		}
	}
	return nil
}

// checkPrefix tests the start of a subject. It may end in a dot.
func checkPrefix(value any) error {
	prefix := value.(string)
	if fixed := strings.TrimRight(prefix, ".*>"); fixed != "" && strings.ContainsAny(prefix[len(fixed):], "*>") {
		return fmt.Errorf("%.80q ends in a wildcard, but the router adds the rest of the subject: write %.80q", prefix, fixed)
	}
	if slices.Contains(strings.Split(strings.TrimSuffix(prefix, "."), "."), "") || strings.ContainsAny(prefix, "*>") || strings.ContainsFunc(prefix, isBlank) {
		return fmt.Errorf("%.80q is not the start of a subject: join tokens with single dots, with no white space and no wildcard", prefix)
	}
	return nil
}

func checkMaxAge(value any) error {
	if age := value.(time.Duration); age < 100*time.Millisecond {
		return fmt.Errorf(`is %s: use at least "100ms", which is the least that JetStream allows`, age)
	}
	return nil
}

func checkAMQPName(value any) error {
	if name := value.(string); len(name) > maxNameLength {
		return fmt.Errorf("is %d bytes long: RabbitMQ allows %d", len(name), maxNameLength)
	}
	return nil
}

func checkBindingKeys(value any) error {
	return checkAMQPName(slices.MaxFunc(value.([]string), func(a, b string) int { return len(a) - len(b) }))
}

func checkDelays(value any) error {
	for _, delay := range value.([]time.Duration) {
		if delay%time.Millisecond != 0 || delay > maxDelay {
			return fmt.Errorf(`has %s: use whole milliseconds, up to "720h"`, delay)
		}
	}
	return nil
}

func checkSHA256(value any) error {
	if digest, err := hex.DecodeString(value.(string)); err != nil || len(digest) != 32 {
		return errors.New("must be the 64 hexadecimal digits that sha256sum prints for the file")
	}
	return nil
}

// checkFileExists is for a credential file. The router reads that only when it
// connects, where a misspelled path would look like an outage.
func checkFileExists(value any) error {
	if info, err := os.Stat(value.(string)); err != nil || info.IsDir() {
		// The path is not quoted, because the user may have put the secret itself in its place.
		return errors.New("names no file that can be reached: give a path, absolute or relative to the routes file")
	}
	return nil
}

func checkListen(example string) func(any) error {
	return func(value any) error {
		if _, port, err := net.SplitHostPort(value.(string)); err != nil || portNumber(port) == 0 {
			return fmt.Errorf("must be a host and a port from 1 to 65535, such as %q", example)
		}
		return nil
	}
}
