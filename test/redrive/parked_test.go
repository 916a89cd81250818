package redrive

import (
	"bytes"
	"testing"

	"wasmrouter/engine/store"
	"wasmrouter/test/rig"
)

func TestLooking(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	route(r, rig.FromStream, toNowhere)
	sent := []rig.Message{{ID: "a", Body: []byte(`{"n":1}`)}, {ID: "b", Body: []byte("\xff\x00\n")}, {ID: "c", Body: []byte(`{"n":3}`)}}
	park(r, sent)
	before := r.Stream(storeName).CachedInfo().State

	counts := map[string]uint64{}
	for _, g := range rig.JSONLines[store.Group](t, run(t, r, "parked --json", 0)) {
		counts[g.Route+" "+string(g.Reason)] = g.Count
	}
	rig.Equal(t, "groups", len(counts), 2)
	rig.Equal(t, "unmatched", counts["main unmatched"], 2)
	for flags, want := range map[string]int{
		"--route main": 3, "--reason unmatched": 2, "--id 1 --id 3": 2, "--since 1h": 3, "--until 1h": 0, "--where body.n>2": 1, "--limit 1": 1,
	} {
		rig.Equal(t, flags, len(rig.JSONLines[rig.Parked](t, run(t, r, "parked list --json "+flags, 0))), want)
	}
	var exported []rig.Message
	for _, record := range rig.JSONLines[struct {
		ID   string `json:"message_id"`
		Body []byte
	}](t, run(t, r, "parked export", 0)) {
		exported = append(exported, rig.Message{ID: record.ID, Body: record.Body})
	}
	rig.ExactlyOnce(t, sent, exported)
	run(t, r, "parked show 1", 0, "IN, sequence")
	route(r, rig.FromStream, rig.ToStream)
	predictions := rig.JSONLines[struct{ To map[string]string }](t, run(t, r, "redrive --all --dry-run --json", 0))
	rig.Equal(t, "predictions", len(predictions), 3)
	rig.Equal(t, "prediction", predictions[0].To, map[string]string{"out": "out.in.new"})
	run(t, r, "replay main --all --dry-run", 0, "nothing was sent")

	after := r.Stream(storeName).CachedInfo().State
	rig.Equal(t, "the store", []uint64{after.Msgs, after.Bytes, after.LastSeq}, []uint64{before.Msgs, before.Bytes, before.LastSeq})
	rig.Equal(t, "sent", r.StreamLength("OUT"), 0)
	rig.Equal(t, "operations", len(operations(t, r)), 0)
}

func TestUsageErrorsSayWhatToType(t *testing.T) {
	t.Parallel()
	r, _ := parked(t, 3, rig.ToStream)
	run(t, r, "redrive --id 1 --op first", 0)
	for command, want := range map[string]string{
		"redrive": "--all", "redrive --limit 1": "--all", "replay main": "--from-seq", "parked purge --yes": "--all",
		"redrive --route mian": `"main"`, "redrive --id 99": "router parked list", "redrive --reason odd": "unmatched",
		"redrive --since soon": "2h", "redrive --all --op first": "redrive --id 1", "redrive --op other": "router ops",
		"ops cancel other": "router ops", "parked purge --all --yes --limit 0": "above zero", "replay main --from-seq 1 --to-seq 0": "above zero",
	} {
		run(t, r, command, 2, want)
	}
	run(t, r, "redrive --op first", 0, "already completed")
	rig.Equal(t, "parked", r.StreamLength(storeName), 2)
	rig.Equal(t, "sent", r.StreamLength("OUT"), 1)
}

func TestPurgeAsksAndIsRecorded(t *testing.T) {
	t.Parallel()
	r, _ := parked(t, 300, rig.ToStream)
	run(t, r, "parked purge --all", 2, "300 parked messages", "--yes")
	rig.Equal(t, "parked", r.StreamLength(storeName), 300)
	run(t, r, "parked purge --all --limit 200 --yes --op tidy", 0, "200 of 200 deleted")
	left := r.Parked()
	rig.Equal(t, "left", []int{len(left), int(left[0].ID)}, []int{100, 201})
	rig.Equal(t, "sent", r.StreamLength("OUT"), 0)
	run(t, r, "ops", 0, "tidy", "purge --all --limit 200", "completed", "200 of 200 deleted")
}

// Long runs of records go in one purge, which must stop at a record that is not selected.
func TestRemovalSparesTheUnselected(t *testing.T) {
	t.Parallel()
	for _, spared := range []string{"m-0", "m-150"} {
		t.Run(spared, func(t *testing.T) {
			t.Parallel()
			r, _ := parked(t, 400, rig.ToStream)
			r.Output("parked", "purge", "--yes", "--where", `body.id != "`+spared+`"`)
			left := r.Parked()
			if len(left) != 1 || left[0].MessageID != spared {
				t.Errorf("left: %v", left)
			}
		})
	}
}

func TestANewerRecordIsNamedAndLeftAlone(t *testing.T) {
	t.Parallel()
	r, sent := parked(t, 2, rig.ToStream)
	record, err := r.Stream(storeName).GetMsg(t.Context(), 1)
	rig.Must(t, err)
	newer := bytes.Replace(record.Data, []byte(`"version":1`), []byte(`"version":2`), 1)
	_, err = r.JetStream().Publish(t.Context(), record.Subject, newer)
	rig.Must(t, err)
	for _, command := range []string{
		"parked list", "parked show 3", "parked export", "redrive --id 3",
		"redrive --since 1h", "redrive --since 1h", "redrive --all", "parked purge --all --yes",
	} {
		run(t, r, command, 1, "parked record 3 has format version 2")
	}
	rig.ExactlyOnce(t, sent, r.ReadStream("OUT"))
	left, err := r.Stream(storeName).GetMsg(t.Context(), 3)
	rig.Must(t, err)
	rig.Equal(t, "the record", left.Data, newer)
}
