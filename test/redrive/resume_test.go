package redrive

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"wasmrouter/engine/operation"
	"wasmrouter/test/rig"
)

const toCopy = `to.copy = ` + rig.ToQueue

// eachVerb starts a paced operation "it" into both brokers, and calls test when it is under way.
func eachVerb(t *testing.T, test func(t *testing.T, r *rig.Rig, sent []rig.Message, verb string, command *rig.Router)) {
	t.Parallel()
	for _, verb := range []string{"redrive", "replay main"} {
		t.Run(verb, func(t *testing.T) {
			t.Parallel()
			r, sent := parked(t, 1000, rig.ToStream)
			route(r, rig.FromStream, rig.ToStream, toCopy)
			command := r.Background(strings.Fields(verb + " --all --op it --rate 40")...)
			r.WaitForStream("OUT", 2*window)
			test(t, r, sent, verb, command)
		})
	}
}

func TestAKillLosesNothing(t *testing.T) {
	eachVerb(t, func(t *testing.T, r *rig.Rig, sent []rig.Message, verb string, command *rig.Router) {
		command.Kill()
		run(t, r, verb+" --op it", 0, "completed")
		rig.ExactlyOnce(t, sent, r.ReadStream("OUT"))
		if diff := rig.Account(sent, r.DrainQueue("out")); !diff.Within(window) {
			t.Errorf("in RabbitMQ: %s", diff)
		}
		if verb == "redrive" {
			rig.Equal(t, "parked", r.StreamLength(storeName), 0)
		}
	})
}

func TestCtrlCAndResumeRepeatNothing(t *testing.T) {
	eachVerb(t, func(t *testing.T, r *rig.Rig, sent []rig.Message, verb string, command *rig.Router) {
		command.Signal(os.Interrupt)
		rig.Equal(t, "status", command.Wait(), 1)
		rig.Contains(t, command.Log(), "to resume: router "+verb+" --op it --rate 40")
		run(t, r, verb+" --op it", 0, "1000 of 1000 done")
		rig.ExactlyOnce(t, sent, r.ReadStream("OUT"))
		rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
	})
}

func TestAnOperationOutlastsALostConnection(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"redrive", "replay main"} {
		t.Run(verb, func(t *testing.T) {
			t.Parallel()
			r, sent := parked(t, 600, rig.ToStream) // more than one pull brings
			link := r.LinkNATS("NATS_URL")
			command := r.Background(strings.Fields(verb + " --all --rate 150")...)
			r.WaitForStream("OUT", window)
			link.Cut()
			link.Restore()
			if command.Wait() != 0 {
				t.Fatalf("it gave up:\n%s", command.Log())
			}
			rig.ExactlyOnce(t, sent, r.ReadStream("OUT"))
		})
	}
}

func TestCancelIsForGood(t *testing.T) {
	eachVerb(t, func(t *testing.T, r *rig.Rig, sent []rig.Message, verb string, command *rig.Router) {
		run(t, r, "ops cancel it", 0, "it cancelled")
		rig.Equal(t, "status", command.Wait(), 1)
		run(t, r, verb+" --op it", 1, "already cancelled")
		op := operations(t, r)[0]
		rig.Equal(t, "state", op.State, operation.Cancelled)
		rig.Equal(t, "sent", r.StreamLength("OUT"), int(op.Progress.Done))
		if verb == "redrive" {
			run(t, r, "redrive --all", 0)
			rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
		}
	})
}

func TestOneOfTwoRacersGetsTheLease(t *testing.T) {
	t.Parallel()
	for _, rival := range []string{"it", "other"} {
		t.Run(rival, func(t *testing.T) {
			t.Parallel()
			r, sent := parked(t, 100, rig.ToQueue)
			r.CreateQueue("out")
			racers := []*rig.Router{
				r.Background("redrive", "--all", "--rate", "1", "--op", "it"), r.Background("redrive", "--all", "--rate", "1", "--op", rival),
			}
			loser := -1
			rig.Eventually(t, func() error {
				for i, racer := range racers {
					if strings.Contains(racer.Log(), "is held by") {
						loser = i
						return nil
					}
				}
				return os.ErrNotExist
			})
			rig.Equal(t, "the loser's status", racers[loser].Wait(), 1)
			rig.Contains(t, racers[loser].Log(), "(pid ")
			r.WaitForQueue("out", 1)
			racers[1-loser].Signal(syscall.SIGTERM)
			racers[1-loser].Wait()
			rig.Contains(t, racers[1-loser].Log(), "interrupted after")
			run(t, r, "redrive --all", 0)
			rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
		})
	}
}
