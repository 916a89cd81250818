//go:build sdk

package console

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

// markup would make an element of the class "injected", wherever it was not escaped.
const markup = `"'></textarea></pre><img class=injected src=x onerror=alert()>`

func TestIncidentFromTheOverviewToTheHistory(t *testing.T) {
	i := newIncident(t, rig.New(t))
	quantities := i.fail(60, "qty-%d", "qty of %d is text", `{"n":%d,"qty":"2"}`)
	timeouts := i.fail(12, "slow-%d", "no answer in %d ms", `{"n":%d}`)
	i.fail(4, "test-%d", "customer %d is unknown", `{"n":%d}`)
	i.CreateQueue(markup)
	hostile := amqp.Publishing{MessageId: markup, Headers: springHeaders(markup, markup), Body: fmt.Appendf(nil, `{"note":%q,"price":1.50}`, markup)}
	hostile.Headers[markup], hostile.Headers["count"], hostile.Headers["reversed"] = markup, int32(7), "\u202eevil"
	i.PublishAMQP("", "dead", hostile)
	i.awaitMore(1)
	c, b := startConsole(t, i.Rig), openBrowser(t)

	b.visit(c.link)
	b.sees("#problems", "dead has 77 parked messages", "qty of # is text")
	b.sees(".flow", "dead", "flowing", "77 parked", "{origin}")
	b.follow("#problems a", "77 parked")
	b.sees("#causes", "60", "qty of # is text", "no answer in # ms", markup)
	b.follow("a", "Next page")
	b.sees("#records", "#77", markup)

	// One message is found by a search, read, edited and sent.
	b.typeAndEnter("[name=where]", "body.price >")
	b.sees(".field-where .mistake, .of-field", "column") // a slow page has sent its form before it knows of the mistake
	b.typeAndEnter("[name=where]", "body.price == 1.5")
	b.follow("#records a", "#77")
	b.sees("#envelope", markup)
	b.sees("#headers", markup, "int32", `\u202eevil`)
	b.sees("#body", `<img class=injected`, `"price": 1.50`)
	b.sees("#history", "gave up on it in queue "+markup)
	b.follow("a", "Edit and retry")
	b.act("textarea", "", `e.value = e.value.replace("1.50", "2.50,")`)
	b.follow("button", "See the difference")
	b.sees("#editor .mistake", "JSON")
	b.act("textarea", "", `e.value = e.value.replace("2.50,", "2.50")`)
	b.follow("button", "See the difference")
	b.sees(".difference", "body.price", "1.50", "2.50")
	b.follow("button", "Retry with this change")
	b.sees("#progress", "completed", "1 delivered")
	rig.Equal(t, "the edited body", i.DrainQueue(markup)[0].Body, bytes.Replace(hostile.Body, []byte("1.50"), []byte("2.50"), 1))

	// A group is fixed and sent so slowly that it is cut off by closing the console.
	b.follow("nav a", "Parked")
	b.sees("#causes", "76 messages")
	b.follow("#causes .button", "Redrive")
	b.act("summary", "", "e.click()")
	b.fill("[name=set]", "body.qty=int(body.qty)")
	b.sees("#start", "Preview your change first")
	b.follow("#changes button", "Preview")
	b.sees(".difference", "body.qty", `"2"`)
	b.fill("[name=rate]", "0.01")
	b.fill("[name=note]", "sent as text "+markup)
	// The form is sent once by script and once by a click, as a double click or a reload would.
	b.leave("#start button", "Redrive 60 messages", `fetch("/operations", { method: "POST", body: new URLSearchParams(new FormData(e.form)), keepalive: true }).catch(() => {}); e.click()`)
	b.sees("#progress", "running", "of 60 done")
	c.stop()
	b.sees("#offline", "The console does not answer")
	b.checkNoTrouble()

	c = startConsole(t, i.Rig)
	b.visit(c.base + "/operations")
	b.typeAndEnter("[name=token]", c.token)
	b.sees("tbody tr", "interrupted", "sent as text "+markup)
	b.follow("tbody a", "redrive-")
	b.follow("button", "Resume")
	b.sees("#progress", "completed", "60 delivered")
	for n := range quantities {
		quantities[n].Body = fmt.Appendf(nil, `{"n":%d,"qty":2}`, n)
	}
	rig.ExactlyOnce(t, quantities, i.DrainQueue("work"))

	// Another is cancelled, and its rest is sent as a selection.
	b.follow("nav a", "Parked")
	b.sees("#causes", "16 messages")
	b.follow("#causes .button", "Redrive")
	b.fill("[name=rate]", "0.01")
	b.follow("#start button", "Redrive 12 messages")
	b.sees("#progress", "running")
	b.follow("button", "Cancel the rest")
	b.sees("#progress", "cancelled")
	b.follow("nav a", "Parked")
	b.follow("#causes a", "no answer in")
	b.act("[data-all]", "", "e.click()")
	b.follow("button", "Redrive selected")
	b.follow("#start button", "Redrive")
	b.sees("#progress", "completed")
	rig.ExactlyOnce(t, timeouts, i.DrainQueue("work"))

	// The last is discarded, except for one that arrives while the question is open.
	b.follow("nav a", "Parked")
	b.sees("#causes", "4 messages")
	b.follow("#causes .button", "Discard")
	b.sees("#start", "Discard 4 messages for good?", "test-")
	i.parked = 4
	i.fail(1, "late-%d", "customer %d is unknown", `{"n":%d}`)
	b.follow("#start button", "Discard 4 messages")
	b.sees("#progress", "completed", "4 of 4 deleted")
	b.sees("#record", "73-76")
	rig.Equal(t, "what stays parked", i.Parked()[0].MessageID, "late-0")

	b.follow("nav a", "History")
	b.sees("tbody", "edit", "60 of 60 done", "cancelled", "4 of 4 deleted")
	rig.Equal(t, "operations", b.evaluate(`return String(document.querySelectorAll("tbody tr").length)`, anything), "5")
	b.checkNoTrouble()
}

func TestRoutePageOnAPhone(t *testing.T) {
	r := rig.New(t)
	r.DeclareQueue("out", amqp.Table{amqp.QueueMaxLenArg: 3, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish})
	r.Routes(rig.Unmanaged + rig.Route("main", rig.FromStream, `{ broker = "rabbit", queue = "out", when = "body.n >= 0" }`))
	r.Start("main")
	c, b := startConsole(t, r), openBrowser(t)
	b.do(chromedp.EmulateViewport(375, 700))
	b.visit(c.link)
	b.sees("#content", "Every route is healthy")
	b.follow(".flow a", "main")
	b.sees("#facts", "unverified", "management_url")

	b.fill("#tail [name=where]", "body.n >")
	b.act("#tail button", "Watch", "e.click()")
	b.sees("#tail [role=alert]", "column")
	b.fill("#tail [name=where]", "body.n == 1")
	b.act("#tail button", "Watch", "e.click()")
	message := func(n int) rig.Message {
		return rig.Message{Subject: "in.<img/class=injected>", Body: fmt.Appendf(nil, `{"n":%d,"note":%q}`, n, markup)}
	}
	rig.Eventually(t, func() error {
		r.PublishNATS("", []rig.Message{message(0), message(1)})
		r.DrainQueue("out")
		return hasAll(b.evaluate(`return document.querySelector("#tail").innerText + document.querySelectorAll("#charts svg").length + " charts"`, anything),
			[]string{"in.<img/class=injected>", `{"n":1,`, "delivered", "2 charts"})
	})
	rig.Equal(t, "a message that the filter leaves out is shown", strings.Contains(b.evaluate(`return document.body.innerText`, anything), `{"n":0`), false)
	b.checkFits()

	// The page shows a hold and its end without being reloaded.
	r.PublishNATS("", slices.Repeat([]rig.Message{message(0)}, 5))
	b.sees("#problems", "main is holding on out", "consume from the full queue")
	rig.Eventually(t, func() error {
		r.DrainQueue("out")
		return hasAll(b.evaluate(on("#state", "", "return e.innerText"), anything), []string{"flowing"})
	})

	// Resume does not take the place of Pause beneath the pointer. The page's clock is stopped, so that the pointer never counts as resting.
	const pointAtIt = `e.dispatchEvent(new Event("pointermove", { bubbles: true }))`
	b.act("button", "Pause", `Date.now = () => 1; `+pointAtIt)
	r.Output("pause", "main")
	c.await("/routes/main", `id="resume"`)
	b.evaluate(`const send = fetch; window.refreshes = 0; window.fetch = (...args) => (refreshes++, send(...args)); return ""`, anything)
	b.evaluate(`if (refreshes < 2) throw Error("no whole refresh yet"); return ""`, anything)
	b.sees("#pause", "Pause")
	b.act("h1", "", pointAtIt)
	b.follow("button", "Resume")
	b.sees("#state", "flowing")
	b.follow("button", "Pause")
	b.sees("#state", "paused")
	b.follow("button", "Resume")
	b.sees("#state", "flowing")

	r.PublishNATS("in.binary", []rig.Message{{ID: "binary", Body: bytes.Repeat([]byte{0xff, 0, '<'}, 200_000)}})
	r.WaitForParked(1)
	for _, path := range []string{"/", "/operations", "/redrive?all=true", "/discard?all=true", "/parked", "/parked/1"} {
		b.visit(c.base + path)
		b.sees("#content")
		b.checkFits()
	}
	b.sees("#body", "600,000 bytes, as hex", "ff 00 3c", "This is only the start")
	b.follow("a", "Edit and retry")
	b.sees(".failure", "router parked edit 1")
	b.checkNoTrouble()
}

// slowLink makes a search of 20,000 records last for many seconds.
const slowLink = 700 * time.Millisecond

func TestPagesWhileTheStoreIsDownOrSlow(t *testing.T) {
	r := rig.New(t)
	link := r.LinkNATS("NATS_URL")
	r.Routes(rig.Unmanaged + deadLetterRoute)
	r.Start("dead").Stop()
	parkDirectly(r, 20_000, 1)
	c, b := startConsole(t, r), openBrowser(t)
	b.visit(c.link)
	b.sees("#problems", "No replica is running")

	link.Cut()
	b.visit(c.base + "/operations")
	b.sees(".failure", "does not answer")
	link.Restore()
	b.sees("#content", "No operations yet")

	link.Delay(links.FromBroker, slowLink)
	b.visit(c.base + "/parked?message_id=nothing")
	// If the search ends before the test has seen its progress, it is started again.
	b.evaluate(`if (document.querySelector("#content")) { window.leaving = true; setTimeout(() => location.reload()); throw Error("it has ended") }`+
		on(".loading", "of 20,000 read", `window.leaving = true; setTimeout(() => e.querySelector("a").click()); return ""`), anything)
	b.sees("main", "You stopped the search")
	b.checkNoTrouble()
}
