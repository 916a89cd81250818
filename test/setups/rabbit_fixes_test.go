package setups

import (
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

// applyPolicyCommands does through the API what printed rabbitmqctl commands do, since rabbitmqctl takes seconds to start.
func applyPolicyCommands(t *testing.T, r *rig.Rig, fix string) {
	t.Helper()
	printed, err := exec.Command("sh", "-c", `rabbitmqctl() { printf '%s\t' "$@"; echo; }; `+fix).Output()
	rig.Must(t, err)
	for line := range strings.Lines(string(printed)) {
		w := strings.Split(strings.TrimSpace(line), "\t")
		if len(w) != 10 || w[1] != "-p" || w[3] != "--apply-to" || w[5] != "--priority" {
			t.Fatalf("the fix is not a policy: %s", fix)
		}
		kind := map[string]string{"set_policy": "policies", "set_operator_policy": "operator-policies"}[w[0]]
		_, err := r.Vhost.Rabbit.API(http.MethodPut, kind+"/"+w[2]+"/"+w[7],
			fmt.Sprintf(`{"apply-to":%q,"priority":%s,"pattern":%q,"definition":%s}`, w[4], w[6], w[8], w[9]))
		rig.Must(t, err)
	}
}

func TestPrintedFixesAreRightForStreamsAndUnderOperatorPolicies(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	file := rig.Brokers + "[routes.main]\nfrom = " + fromPlainQueue + "\n"
	r.CreateQueue("in")
	outputs := []struct{ name, kind, policy, operator string }{
		{"sized", "stream", `{"max-length-bytes":1000000}`, ""},
		{"aged", "stream", `{"max-age":"7D"}`, ""},
		{"capped", "stream", "", `{"max-length-bytes":1000000}`},
		{"expiring", "classic", `{"message-ttl":7200000}`, `{"message-ttl":3600000,"expires":3600000}`},
		{"short", "quorum", "", `{"max-length":1000,"message-ttl":3600000}`},
	}
	setOperatorPolicy := func(queue, definition string) {
		_, err := r.Vhost.Rabbit.API(http.MethodPut, "operator-policies/"+r.Vhost.Name+"/"+queue,
			fmt.Sprintf(`{"pattern":"^%s$","apply-to":"queues","definition":%s}`, queue, definition))
		rig.Must(t, err)
	}
	setOperatorPolicy("in", `{"delivery-limit":5}`)
	for _, out := range outputs {
		if out.policy != "" {
			r.SetPolicy(out.name, "^"+out.name+"$", out.policy)
		}
		if out.operator != "" {
			setOperatorPolicy(out.name, out.operator)
		}
		r.DeclareQueue(out.name, amqp.Table{"x-queue-type": out.kind})
		file += fmt.Sprintf("to.%s = { broker = \"rabbit\", queue = %[1]q }\n", out.name)
	}
	r.DeclareQueue("declared", amqp.Table{"x-queue-type": "stream", "x-max-length-bytes": 1000000})
	r.Routes(file + `to.declared = { broker = "rabbit", queue = "declared" }`)

	report := r.Output("check", "--live")
	rig.Contains(t, report, "keep-in ", "declared, and declare it again without x-max-length-bytes")
	for _, out := range outputs {
		rig.Contains(t, report, "keep-"+out.name)
	}
	for _, fix := range regexp.MustCompile(`fix: (rabbitmqctl .*)`).FindAllStringSubmatch(report, -1) {
		applyPolicyCommands(t, r, fix[1])
	}
	r.DeleteQueue("declared")
	r.DeclareQueue("declared", amqp.Table{"x-queue-type": "stream"})
	rig.Eventually(t, func() error {
		if report := r.Output("check", "--live"); strings.Contains(report, "fix: ") {
			return fmt.Errorf("a risk stays after its fix:\n%s", report)
		}
		return nil
	})

	r.Start("main")
	r.PublishQueue("in", rig.Messages("order", 1, 50))
	for _, queue := range []string{"expiring", "short"} {
		r.WaitForQueue(queue, 1)
	}
	for _, stream := range []string{"sized", "aged", "capped", "declared"} {
		ch := r.Channel()
		rig.Must(t, ch.Qos(1, 0, false))
		deliveries, err := ch.Consume(stream, "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
		rig.Must(t, err)
		rig.Eventually(t, func() error {
			select {
			case <-deliveries:
				return nil
			default:
				return fmt.Errorf("stream %q has no message", stream)
			}
		})
	}
}
