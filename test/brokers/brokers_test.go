package brokers

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
)

const ownerVariable = "BROKERS_TEST_OWNER"

func TestMain(m *testing.M) {
	if os.Getenv(ownerVariable) != "" {
		own()
		return
	}
	os.Exit(Run(m))
}

// own starts a server, says where, and waits to be killed.
func own() {
	n, err := StartNATS("")
	if err != nil {
		panic(err)
	}
	fmt.Println(n.Addr())
	<-n.Process().Done()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func channel(t *testing.T, url string) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(url)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	check(t, err)
	return ch
}

func TestServerDiesWithItsOwner(t *testing.T) {
	owner := exec.Command(os.Args[0])
	owner.Env = append(os.Environ(), ownerVariable+"=1", "TMPDIR="+t.TempDir())
	out, err := owner.StdoutPipe()
	check(t, err)
	check(t, owner.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	check(t, err)
	addr := strings.TrimSpace(line)
	check(t, listening(addr))

	check(t, owner.Process.Kill())
	_ = owner.Wait()
	for deadline := time.Now().Add(30 * time.Second); listening(addr) == nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the server outlived its owner")
		}
	}
}

func TestNATSKeepsItsDataThroughAKill(t *testing.T) {
	n := PrivateNATS(t, "max_payload: 4096")
	connect := func() jetstream.JetStream {
		conn, err := nats.Connect(n.URL(), nats.NoReconnect())
		check(t, err)
		t.Cleanup(conn.Close)
		if got := conn.MaxPayload(); got != 4096 {
			t.Errorf("max_payload is %d, want 4096", got)
		}
		js, err := jetstream.New(conn)
		check(t, err)
		return js
	}
	_, err := connect().CreateStream(t.Context(), jetstream.StreamConfig{Name: "KEPT"})
	check(t, err)
	check(t, n.Kill())
	if listening(n.Addr()) == nil {
		t.Fatal("still listening after Kill")
	}
	check(t, n.Start())
	_, err = connect().Stream(t.Context(), "KEPT")
	check(t, err)
}

func TestRabbitKeepsItsDataThroughAKill(t *testing.T) {
	t.Parallel()
	r := PrivateRabbit(t, "max_message_size = 4096")
	v := r.NewVhost(t)
	_, err := channel(t, v.URL()).QueueDeclare("kept", true, false, false, false, nil)
	check(t, err)
	check(t, r.Restart())
	check(t, r.Kill())
	if listening(r.Addr()) == nil {
		t.Fatal("still listening after Kill")
	}
	check(t, r.Start())
	_, err = channel(t, v.URL()).QueueDeclarePassive("kept", true, false, false, false, nil)
	check(t, err)

	size, err := r.Ctl("eval", "application:get_env(rabbit, max_message_size).")
	check(t, err)
	if size != "{ok,4096}" {
		t.Errorf("max_message_size is %s, want 4096", size)
	}
}

func TestVhostsAndUsersAreApart(t *testing.T) {
	t.Parallel()
	a, b := NewVhost(t), NewVhost(t)
	user, err := a.AddUser(Permissions{Configure: "^mine$"})
	check(t, err)
	ch := channel(t, a.URLFor(user, a.Rabbit.Addr()))
	_, err = ch.QueueDeclare("mine", true, false, false, false, nil)
	check(t, err)
	if _, err := ch.QueueDeclare("other", true, false, false, false, nil); err == nil {
		t.Error("the user declared a queue without permission")
	}
	if _, err := channel(t, b.URL()).QueueDeclarePassive("mine", true, false, false, false, nil); err == nil {
		t.Error("one vhost sees another's queue")
	}
	if err := a.Rabbit.Kill(); !errors.Is(err, errBorrowed) {
		t.Errorf("killing the shared node: got %v, want a refusal", err)
	}
}
