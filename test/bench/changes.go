package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/tidwall/gjson"

	"wasmrouter/test/rig"
)

// work is what a route does to each realistic order. The zero value is a trial whose bodies are only padding.
type work string

const (
	forward  work = "plain"
	choice   work = "`when` on a body field"
	editing  work = "remove one field, set another"
	split    work = "split into its lines, counted in parts"
	masking  work = "the mask guest"
	triage   work = "the Go classifier"
	zipped   work = "the same edit on a gzip body"
	fanOut   work = "fan-out to ten, counted in copies"
	tailed   work = "watched by `router tail`"
	parking  work = "every message parked"
	retrying work = "every message retried once, then parked"
)

const (
	linesInOrder = 10
	// lineBytes is the most that a line takes in JSON.
	lineBytes = 57
	// reviewAbove is the amount above which the classifier sends an order to review.
	reviewAbove = 1000
	// The guest finds the card number and the e-mail address by itself.
	maskConfig = `{ fields = ["name", "street"] }`
	masked     = "***"
)

// An order has many small fields. The one that routes it comes last, so that a reader must pass all the others.
type order struct {
	Serial    int    `json:"serial"`
	CreatedAt string `json:"created_at"`
	Status    string `json:"status"`
	Currency  string `json:"currency"`
	Customer  struct {
		ID    uint64 `json:"id"`
		Name  string `json:"name"`
		Email string `json:"email"`
		Tier  int    `json:"tier"`
	} `json:"customer"`
	Card     string `json:"card,omitempty"`
	Shipping struct {
		Street   string `json:"street"`
		City     string `json:"city"`
		Postcode string `json:"postcode"`
		Express  bool   `json:"express"`
	} `json:"shipping"`
	Lines  []orderLine `json:"lines"`
	Tags   []string    `json:"tags"`
	Coupon *string     `json:"coupon"`
	Note   string      `json:"note"`
	Amount int         `json:"amount"`
	Region string      `json:"region"`
	// Source is what the edit sets.
	Source string `json:"source,omitempty"`
}

type orderLine struct {
	SKU   string  `json:"sku"`
	Qty   int     `json:"qty"`
	Price float64 `json:"price"`
	Gift  bool    `json:"gift"`
}

func linesOf(size int) int { return linesInOrder + (size-kib)/lineBytes }

// newOrder returns the same order for the same serial. Its JSON has size bytes, which must be 1 KiB or more.
func newOrder(serial, size int) order {
	random := rand.New(rand.NewPCG(uint64(serial), 0))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	o := order{
		Serial: serial, CreatedAt: fmt.Sprintf("2026-03-%02dT%02d:%02d:00Z", 1+random.IntN(28), random.IntN(24), random.IntN(60)),
		Status: pick("new", "paid", "shipped"), Currency: pick("EUR", "USD", "JPY"), Card: pick("4111111111111111", "5555555555554444"),
		Tags: []string{pick("web", "app"), pick("first", "repeat"), pick("spring", "outlet")}, Region: pick("eu", "us", "apac"),
	}
	o.Customer.ID, o.Customer.Tier = random.Uint64N(1e9), random.IntN(4)
	o.Customer.Name = pick("Ana Souza", "Jürgen Weiß", "Mei Chen", "Tom O'Neill")
	o.Customer.Email = fmt.Sprintf("user%d@example.com", random.IntN(1e6))
	o.Shipping.Street = fmt.Sprint(1+random.IntN(200), pick(" High Street", " Rue Centrale"))
	o.Shipping.City, o.Shipping.Postcode = pick("Lyon", "Leeds", "Osaka"), fmt.Sprint(10000+random.IntN(90000))
	o.Shipping.Express = random.IntN(2) == 0
	o.Amount = random.IntN(reviewAbove * 5 / 4)
	for range linesOf(size) {
		o.Lines = append(o.Lines, orderLine{fmt.Sprintf("SKU-%05d", random.IntN(1e5)), 1 + random.IntN(9), float64(random.IntN(20000)) / 100, random.IntN(5) == 0})
	}
	o.Note = strings.Repeat("Leave it at the door. ", size/20)[:size-len(toJSON(o))]
	return o
}

func toJSON(value any) []byte {
	data, _ := json.Marshal(value) // Orders and decoded JSON always marshal.
	return data
}

// routeKeys are the keys of a route, after its source.
func (w work) routeKeys(i int) string {
	output := func(name, more string) string {
		return fmt.Sprintf("to.%s = { broker = \"nats\", stream = %q, subject = \"%s.%[1]s\"%[4]s }\n", name, sink(i), sink(i), more)
	}
	switch w {
	case choice:
		return output("eu", `, when = "body.region == 'eu'"`) + output("ok", ", otherwise = true")
	case fanOut:
		var outputs strings.Builder
		for i := range fanOutWidth {
			outputs.WriteString(output(fmt.Sprint("copy", i), ""))
		}
		return outputs.String()
	case parking:
		return output("ok", `, when = "subject == 'none'"`)
	case editing, zipped:
		return output("ok", `, remove = ["body.card"], set.body.source = "'legacy'"`)
	case split:
		return "split = \"body.lines\"\n" + output("ok", "")
	case masking:
		return output("ok", `, transform = "mask"`)
	case triage:
		return "classify = \"triage\"\n" + output("review", "") + output("normal", "")
	default:
		return output("ok", "")
	}
}

// bentoOutput does the same work in Bloblang. A mutation changes the document in place, which is Bento's faster way.
func (w work) bentoOutput(url string) string {
	output := func(name string) string {
		return fmt.Sprintf("nats_jetstream: { urls: [%q], subject: %s.%s, max_in_flight: 1024 }", url, sink(0), name)
	}
	switch w {
	case choice:
		return fmt.Sprintf(`switch: { cases: [ { check: 'this.region == "eu"', output: { %s } }, { output: { %s } } ] }`, output("eu"), output("ok"))
	case triage:
		return fmt.Sprintf(`switch: { cases: [ { check: 'this.amount > %d', output: { %s } }, { output: { %s } } ] }`, reviewAbove, output("review"), output("normal"))
	case editing:
		return output("ok") + "\npipeline:\n" + `  processors: [ { mutation: "root.card = deleted()\nroot.source = \"legacy\"" } ]`
	default:
		return output("ok")
	}
}

// expected returns what an order must become, and the last token of its subject.
func (w work) expected(o order) (token string, bodies []any) {
	switch w {
	case choice:
		if o.Region == "eu" {
			return "eu", []any{o}
		}
	case triage:
		if o.Amount > reviewAbove {
			return "review", []any{o}
		}
		return "normal", []any{o}
	case editing, zipped:
		o.Card, o.Source = "", "legacy"
	case split:
		for _, line := range o.Lines {
			bodies = append(bodies, line)
		}
		return "ok", bodies
	case masking:
		o.Card, o.Customer.Email, o.Customer.Name, o.Shipping.Street = masked, masked, masked, masked
	}
	return "ok", []any{o}
}

// content is a message in a form that does not depend on the order of its keys.
type content struct{ subject, body string }

func contentOf(subject string, body []byte) (content, error) {
	var value any
	err := json.Unmarshal(body, &value)
	return content{subject, string(toJSON(value))}, err
}

// verifyContent requires that the destination has what the work must give for a sample of the orders. The number of all is checked already.
func (env *trialEnv) verifyContent(ctx context.Context) error {
	step := 20
	if env.trial.work == split {
		step = 1 // a line does not say which order it is from
	}
	due := map[content]int{}
	for serial := 0; serial < env.trial.n; serial += step {
		token, bodies := env.trial.work.expected(newOrder(serial, env.trial.size))
		for _, body := range bodies {
			c, err := contentOf(sink(0)+"."+token, toJSON(body))
			if err != nil {
				return err
			}
			due[c]++
		}
	}
	arrived, err := rig.ReadStream(ctx, env.js, sink(0))
	if err != nil {
		return err
	}
	for _, m := range arrived {
		if m.Body, err = env.trial.work.decode(m.Body); err != nil {
			return err
		}
		if int(gjson.GetBytes(m.Body, "serial").Int())%step != 0 {
			continue
		}
		c, err := contentOf(m.Subject, m.Body)
		if err != nil || due[c] == 0 {
			return fmt.Errorf("a message on %s is wrong, or arrived twice: %s", m.Subject, m.Body)
		}
		due[c]--
	}
	return nil
}
