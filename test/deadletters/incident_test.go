package deadletters

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/docs"
	"wasmrouter/test/rig"
)

// incidentOnPage returns the commands of the incident in the operations guide, and the transcript that shows them.
func incidentOnPage(t *testing.T) (commands [][]string, transcript string) {
	root, err := brokers.Root()
	rig.Must(t, err)
	for _, block := range docs.ReadPage(t, root, "docs/operations.md").Blocks {
		if block.Marker == "incident" {
			commands = append(commands, docs.Calls(t, block.Script(), "router")...)
			transcript += block.Text
		}
	}
	rig.Equal(t, "commands on the page", len(commands), 5)
	return commands, transcript
}

// TestIncidentOfTheOperationsGuide has a tenth of the page's messages.
func TestIncidentOfTheOperationsGuide(t *testing.T) {
	t.Parallel()
	const badQuantities, timeouts, testOrders = 310, 180, 10
	commands, transcript := incidentOnPage(t)
	r, _ := withErrorQueue(t, recipe(t, rabbitRecipe))
	r.CreateQueue("billing")
	r.CreateQueue("Sales.Shipping")
	ch := r.Channel()
	var want [2][]rig.Message
	for n := range badQuantities + timeouts + testOrders {
		id, headers := fmt.Sprint("order-", n), springFailure("", "billing")
		body := fmt.Sprintf(`{"order": %d, "qty": "2"}`, n)
		switch {
		case n < badQuantities:
			headers["x-exception-message"] = fmt.Sprintf("qty of order %d is not a number", n)
			want[0] = append(want[0], rig.Message{ID: id, Body: []byte(strings.Replace(body, `"2"`, "2", 1))})
		case n < badQuantities+timeouts:
			headers = amqp.Table{
				"NServiceBus.FailedQ": "Sales.Shipping", "NServiceBus.ExceptionInfo.ExceptionType": "System.TimeoutException",
				"NServiceBus.ExceptionInfo.Message": fmt.Sprintf("no answer after %d ms", 3000+n),
			}
			want[1] = append(want[1], rig.Message{ID: id, Body: []byte(body)})
		default:
			headers["x-exception-message"] = fmt.Sprintf("customer test-%d is not known", n)
		}
		delete(headers, "x-exception-stacktrace")
		rig.Must(t, ch.Publish("amq.fanout", "", false, false, amqp.Publishing{MessageId: id, Headers: headers, Body: []byte(body)}))
	}
	r.WaitForParked(badQuantities + timeouts + testOrders)

	summary := r.Output(commands[0]...)
	t.Log("\n" + summary)
	causes := regexp.MustCompile(`(?m)^([0-9a-f]{10}) +billing-dead +dead_lettered +([0-9]+) +(.*)$`).FindAllStringSubmatch(summary, -1)
	rig.Equal(t, "causes", len(causes), 3)
	for _, cause := range causes {
		rig.Contains(t, strings.Join(strings.Fields(transcript), " "), fmt.Sprintf("%s billing-dead dead_lettered %s0 %s", cause[1], cause[2], cause[3]))
	}

	rig.Contains(t, r.Output(commands[1]...), "310 delivered")
	rig.ExactlyOnce(t, want[0], r.DrainQueue("billing"))
	rig.Contains(t, r.Output(commands[2]...), "180 delivered")
	rig.ExactlyOnce(t, want[1], r.DrainQueue("Sales.Shipping"))
	rig.Contains(t, r.OnTerminal("y\n", commands[3]...).Stdout, "10 of 10 deleted")
	rig.Contains(t, r.Output("parked"), "No parked messages.")

	proof := r.Output(commands[4]...)
	t.Log("\n" + proof)
	rig.Contains(t, proof, "orders from a load test", "10 of 10 deleted", "purged ids", "discarded.jsonl")
	report, err := os.ReadFile(filepath.Join(r.Dir, "discarded.jsonl"))
	rig.Must(t, err)
	rig.Equal(t, "purged messages in the report", strings.Count(string(report), `"outcome":"purged"`), testOrders)
	rig.Contains(t, string(report), `"message_id":"order-499"`)
}
