package policies

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sys/unix"

	"wasmrouter/test/rig"
)

// A limit on the size of the router's files fails its writes as a full disk does, and needs no privileges.
func TestTheEmbeddedServerRecoversFromAFullDisk(t *testing.T) {
	t.Parallel()
	addr := rig.FreeAddr(t)
	r := rig.New(t)
	r.CreateQueue("in")
	r.Routes(fmt.Sprintf(`brokers.rabbit.url = "${AMQP_URL}"
		brokers.nats = { embedded = { dir = "data", listen = %q }, allow_insecure = true }
		[routes.main]
		from = { broker = "rabbit", queue = "in" }
		to.out = { broker = "nats", stream = "OUT", subject = "out", create = true }`, addr))
	router := r.Start("main")

	var before unix.Rlimit
	rig.Must(t, unix.Prlimit(router.PID(), unix.RLIMIT_FSIZE, nil, &before))
	rig.Must(t, unix.Prlimit(router.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1 << 20, Max: before.Max}, nil))
	sent := rig.Messages("m", 200, 10<<10)
	r.PublishQueue("in", sent)
	rig.Eventually(t, func() error {
		if !strings.Contains(router.Log(), unix.EFBIG.Error()) {
			return errors.New("no write has failed")
		}
		return nil
	})
	rig.Must(t, unix.Prlimit(router.PID(), unix.RLIMIT_FSIZE, &before, nil))

	router.WaitForLog("embedded NATS restarted")
	conn, err := nats.Connect(addr)
	rig.Must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	rig.Must(t, err)
	var stored []rig.Message
	rig.Eventually(t, func() (err error) {
		stored, err = rig.ReadStream(t.Context(), js, "OUT")
		if err == nil && len(stored) < len(sent) {
			err = fmt.Errorf("%d of %d are stored", len(stored), len(sent))
		}
		return err
	})
	rig.ExactlyOnce(t, sent, stored)
	router.Stop()
	rig.Equal(t, "incidents", rig.CountLog(router.Log(), "incident"), 0)
}
