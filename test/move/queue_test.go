package move

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// The queue drops a message at its first return, and the router cannot see that.
func TestWhatStaysSurvivesAnUnseenDeliveryLimit(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), numbered(300)
	r.SetPolicy("limit", "^in$", `{"delivery-limit": 0}`)
	r.CreateQueue("in")
	r.Bind("in", "amq.topic", "#")
	r.CreateQueue("out")
	r.Bind("out", "amq.topic", "again.#")
	r.PublishExchange("amq.topic", "orders.new", sent)

	move(t, r, fromQueue+allowCopies+toQueue+"--dry-run --limit 5", 0, "cannot see", "id m-4, subject orders.new: would go to out", "5 of 300 would move")
	// The copies still have their exchange. This one also feeds the source, and the move ends all the same.
	move(t, r, fromQueue+allowCopies+"--to ${AMQP_URL} --to-exchange {exchange} --to-key again.{subject} --where body.n<10", 0, "10 of 300 moved, 290 passed over")
	rig.ExactlyOnce(t, sent[:10], r.DrainQueue("out"))

	stayed := slices.DeleteFunc(drainSource(r, 300), func(m rig.Message) bool { return m.Subject == "again.orders.new" })
	rig.Equal(t, "the order of what stayed", ids(stayed), ids(sent[10:]))
	rig.Equal(t, "the routing key", stayed[0].Subject, "orders.new")
	checkNothingLeft(t, r)
}

func TestAKnownLimitIsNeverUsedUp(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), numbered(20)
	r.DeclareQueue("in", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 2})
	r.PublishQueue("in", sent)
	for range 4 {
		r.WaitForQueue("in", len(sent))
		move(t, r, fromQueue+allowCopies+"--from-management-url ${MANAGEMENT_URL} --to x.jsonl --dry-run", 0, "would go to x.jsonl", "20 of 20 would move")
	}
	rig.ExactlyOnce(t, sent, drainSource(r, len(sent)))
	if _, err := os.Stat(filepath.Join(r.Dir, "x.jsonl")); err == nil {
		t.Error("a dry run made its destination")
	}
}

// More is passed over than the window holds.
func TestFailuresAndWhatIsPassedOverKeepTheirPlace(t *testing.T) {
	t.Parallel()
	for name, autoDelete := range map[string]bool{"classic": false, "auto-delete": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, sent := rig.New(t), numbered(2200)
			_, err := r.Channel().QueueDeclare("in", true, autoDelete, false, false, amqp.Table{"x-queue-type": "classic"})
			rig.Must(t, err)
			r.CreateQueue("to-2150")
			r.PublishQueue("in", sent)

			move(t, r, fromQueue+"--to ${AMQP_URL} --to-queue to-{body.n} --where body.n>=2149 --limit 3 --report report.jsonl", 1,
				"id m-2149, subject in: failed: unroutable", "id m-2151", "1 of 2200 moved, 2 failed", "2 messages could not be delivered")
			results := map[string]string{}
			for _, line := range rig.JSONLines[map[string]string](t, readFile(t, r, "report.jsonl")) {
				results[line["message_id"]] = line["result"]
			}
			rig.Equal(t, "the report", results, map[string]string{"m-2149": "failed", "m-2150": "moved", "m-2151": "failed"})
			rig.ExactlyOnce(t, sent[2150:2151], r.DrainQueue("to-2150"))
			rig.Equal(t, "what stayed", ids(drainSource(r, 2199)), ids(slices.Delete(sent, 2150, 2151)))
		})
	}
}

func TestDeadLettersGoToTheirOrigin(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), numbered(4)
	r.CreateQueue("in")
	r.DeclareQueue("work", amqp.Table{"x-queue-type": "classic", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "in"})
	r.PublishQueue("work", sent)
	ch := r.Channel()
	for range sent {
		d, _, err := ch.Get("work", false)
		rig.Must(t, err)
		rig.Must(t, d.Reject(false))
	}
	r.WaitForQueue("in", len(sent))
	flags := fromQueue + allowCopies + `--from-dead-letters --to ${AMQP_URL} --to-queue {origin} --where death.reason=="rejected"`
	move(t, r, flags+" --dry-run", 0, "4 of 4 would move") // so the move below reads copies
	move(t, r, flags+" --limit 2", 0, "2 of 4 moved")
	// A file keeps where and why the others failed.
	move(t, r, fromQueue+"--from-dead-letters --to dead.jsonl", 0, "2 of 2 moved")
	move(t, r, `--from dead.jsonl --to ${AMQP_URL} --to-queue {origin} --where death.reason=="rejected"`, 0, "2 of 2 moved")
	rig.ExactlyOnce(t, sent, r.DrainQueue("work"))
}

func TestAFullDestinationEndsTheMoveAtItsDeadline(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), numbered(200)
	r.SetPolicy("limit", "^in$", `{"delivery-limit": 0}`)
	r.CreateQueue("in")
	r.DeclareQueue("out", amqp.Table{"x-queue-type": "classic", "x-max-length": 50, "x-overflow": "reject-publish"})
	r.PublishQueue("in", sent)
	move(t, r, fromQueue+toQueue+"--wait 2s", 1, "waiting for up to 2s", "gave up after 2s: queue out takes no messages")
	moved := r.DrainQueue("out")
	if diff := rig.Account(sent, append(moved, drainSource(r, len(sent)-len(moved))...)); !diff.Within(len(moved)) {
		t.Error(diff)
	}
}

func TestAUserWhoMayOnlyRead(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), numbered(10)
	r.SetPolicy("limit", "^in$", `{"delivery-limit": 0}`)
	r.CreateQueue("in")
	r.PublishQueue("in", sent)
	user, err := r.Vhost.AddUser(brokers.Permissions{Configure: "^in$", Read: "^in$"})
	rig.Must(t, err)
	r.Env = append(r.Env, "PASSWORD="+user.Password)
	from := "--from amqp://" + user.Name + ":${PASSWORD}@" + r.Vhost.Rabbit.Addr() + "/" + r.Vhost.Name + " --from-queue in "

	printed := move(t, r, from+allowCopies+"--to all.jsonl --dry-run", 1, "it takes no copies", "--from-delivery-limit")
	// The queue drops the message that fails, so only the file has it.
	printed += move(t, r, from+"--to ${AMQP_URL} --to-queue {header.missing} --limit 1", 1, "they are saved in router-move-")
	printed += move(t, r, strings.Replace(from, "}@", "}x@", 1)+"--to all.jsonl", 1, "--from: ")
	if strings.Contains(printed, user.Password) {
		t.Errorf("the password was printed:\n%s", printed)
	}
	saved, _ := filepath.Glob(filepath.Join(r.Dir, "router-move-*.jsonl"))
	r.CreateQueue("out")
	move(t, r, "--from "+filepath.Base(saved[0])+" "+toQueue, 0)
	move(t, r, from+toQueue, 0)
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
}

// The user may not declare the exchange that keeps a copy's routing key.
func TestACopyThroughTheDefaultExchangeRemembersItsKey(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), numbered(5)
	r.CreateQueue("in")
	r.Bind("in", "amq.topic", "#")
	r.CreateStream("OUT", "out.>")
	r.PublishExchange("amq.topic", "orders.new", sent)
	user, err := r.Vhost.AddUser(brokers.Permissions{Configure: "^in$", Read: "^in$", Write: "^amq.default$"})
	rig.Must(t, err)
	from := "--from " + r.Vhost.URLFor(user, r.Vhost.Rabbit.Addr()) + " --from-queue in "
	move(t, r, from+allowCopies+toStream+"--dry-run", 0, "5 of 5 would move")
	move(t, r, from+toStream, 0, "5 of 5 moved")
	arrived := r.ReadStream("OUT")
	rig.ExactlyOnce(t, sent, arrived)
	rig.Equal(t, "the subject", arrived[0].Subject, "out.orders.new")
}

func TestAKillLosesNothing(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), numbered(2000)
	r.CreateQueue("in")
	r.CreateStream("OUT", "out.>")
	r.PublishQueue("in", sent)
	killOnce := func(flags string, condition func() error) {
		running := r.Background(words(fromQueue + flags + " --rate 50")...)
		rig.Eventually(t, condition)
		running.Kill()
		rig.Eventually(t, func() error { return isTrue(r.Queue("in").Consumers == 0) })
	}
	killOnce(toStream, func() error { return isTrue(r.StreamLength("OUT") > 20) })
	killOnce("--to kept.jsonl", func() error {
		text, _ := os.ReadFile(filepath.Join(r.Dir, "kept.jsonl"))
		return isTrue(strings.Count(string(text), "\n") > 20)
	})
	r.Write("kept.jsonl", []byte(readFile(t, r, "kept.jsonl")+`{"message":{"ID":"m-`))

	// What the killed moves held may come back only after the next has counted the queue.
	printed := ""
	rig.Eventually(t, func() error {
		printed += move(t, r, fromQueue+"--to kept.jsonl", 0)
		move(t, r, "--from kept.jsonl "+toStream, 0)
		if diff := rig.Account(sent, r.ReadStream("OUT")); !diff.Within(len(sent) / 2) {
			return errors.New(diff.String())
		}
		return nil
	})
	rig.Contains(t, printed, "was cut short, and is moved to kept.jsonl.cut")
	checkNothingLeft(t, r)
}

func isTrue(condition bool) error {
	if condition {
		return nil
	}
	return errors.New("the condition does not hold")
}
