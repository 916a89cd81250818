package expr

import (
	"errors"
	"strings"
	"testing"

	"wasmrouter/engine/message"
)

func sampleInput(body string) *Input {
	return NewInput(&message.Message{
		ID: "id-1", Subject: "a.b", Exchange: "amq.topic", Body: []byte(body),
		Properties: message.Properties{Type: "order", ReplyTo: "replies.eu", Priority: 3},
		Headers: message.Sorted([]message.Header{
			{Name: "a|b", Value: message.Text("bar")}, {Name: "a[0] x", Value: message.Text("bracket")}, {Name: "a|escape", Value: message.Text("odd")},
		}),
	}, &message.Death{Queue: "billing.in", Key: "pay.card", Reason: "rejected", Count: 2, Note: "no funds"})
}

const sampleBody = "\ufeff" + `{"t":"first","t":"acme","n":12345678901234567890,"f":1.50,"e":1E3,"ok":true,"to":"x.y","sp":"Living Room","empty":"",
	"\u0075":"\u6771","a.b":"dotted","null":null,"o":{"0":"zero"},"lines":[{"sku":"A"},{"sku":"B"}]}`

func TestPlaceholders(t *testing.T) {
	for _, c := range []struct {
		syntax     Syntax
		text, want string
	}{
		{SubjectSyntax, "p.{body.t}.{body.n}.{body.e}.{body.ok}.{body.u}", "p.acme.12345678901234567890.1E3.true.東"},
		{SubjectSyntax, `{body.lines.1.sku}{body.lines[0]['sku']}.{body["a.b"]}.{body.o.0}`, "BA.dotted.zero"},
		{SubjectSyntax, "{body.to}", "x.y"},
		{SubjectSyntax, "{body.to|escape}", "x%2Ey"},
		{SubjectSyntax, "p.{body.f|escape}.{body.sp|escape}.{body.empty|escape}", "p.1%2E50.Living%20Room.%"},
		{SubjectSyntax, "{id}.{properties.type}.{properties.priority}.{exchange|escape}", "id-1.order.3.amq%2Etopic"},
		{SubjectSyntax, "{death.reason}.{death.count}.{death.queue|escape}.{death.error|escape}", "rejected.2.billing%2Ein.no%20funds"},
		{SubjectSyntax, `{header.a|b}.{header.a[0] x}.{header.a|b|escape}.{header["a|escape"]}`, "bar.bracket.bar.odd"},
		{KeySyntax, "{death.key}", "pay.card"},
		{KeySyntax, "{death.exchange}", ""},
		{KeySyntax, "$x.{body.empty}.{body.sp}.{body.sp|escape}", "$x..Living Room.Living Room"},
		{QueueSyntax, "{properties.reply_to}", "replies.eu"},
		{QueueSyntax, "_INBOX {body.sp}", "_INBOX Living Room"},
		{ExchangeSyntax, "{exchange}", "amq.topic"},
		{TextSyntax, "$ {body.to} costs {body.f} in {body.sp}{body.empty}", "$ x.y costs 1.50 in Living Room"},
		{TextSyntax, "", ""},
	} {
		if got, err := mustTemplate(t, c.text, c.syntax).Render(sampleInput(sampleBody)); got != c.want || err != nil {
			t.Errorf("%s gives %q, %v; want %q", c.text, got, err, c.want)
		}
	}
	if got, err := mustTemplate(t, "p.{body}", SubjectSyntax).Render(sampleInput(" 7\n")); got != "p.7" || err != nil {
		t.Errorf("{body} gives %q, %v", got, err)
	}
}

func TestPlaceholdersWithNoUsableValue(t *testing.T) {
	for _, c := range []struct{ text, body, want string }{
		{"{body.a.b.c}", `{"a":{"x":"secret"}}`, `nothing at "a.b"`},
		{"{body.a.b}", `{"a":"secret"}`, `nothing at "a.b"`},
		{"{body.a[1]}", `{"a":["secret"]}`, `nothing at "a.1"`},
		{"{body.a}", `{"a":"secret","a":null}`, "is null"},
		{"{body.a}", `{"a":["secret"]}`, "is a list"},
		{"{body}", `{"a":"secret"}`, "is an object"},
		{"{body.a}", `{"a":"secret"`, "not JSON"},
		{"{body.a}", "", "body is empty"},
		{"{body}", `"` + strings.Repeat("secret", 1<<20) + `"`, "over the limit"},
		{"{body|unescape}", `"secret%2"`, "hexadecimal"},
		{"{properties.app_id}", "", "no such property"},
		{"{death.consumer}", "", "no such field"},
		{"{origin}", "", "no origin"},
	} {
		for syntax, reason := range map[Syntax]message.Reason{SubjectSyntax: message.BadAddress, TextSyntax: message.TransformFailed} {
			_, err := mustTemplate(t, c.text, syntax).Render(sampleInput(c.body))
			f, ok := errors.AsType[*message.Failure](err)
			if !ok || f.Reason != reason || !strings.Contains(f.Detail, c.want) || !strings.Contains(f.Summary, c.text) || strings.Contains(f.Summary, "secret") {
				t.Errorf("%s on %.30s: got %+v, want %s with %q", c.text, c.body, f, reason, c.want)
			}
		}
	}
}

func TestNoValueReachesAReservedAddress(t *testing.T) {
	for syntax, addresses := range map[Syntax][]string{
		SubjectSyntax:  {"", "$JS.API.INFO", "$SYS.x", "_INBOX.x", "_R_.x", "_GR_.x", "a b", "a.>"},
		QueueSyntax:    {"", "amq.rabbitmq.reply-to.x", "amq.gen-x", "router.main.retry", "rou\nter.x", "\xff"},
		ExchangeSyntax: {"", "amq.default", "amq.rabbitmq.trace", "router.main.home.q", "\nrouter.x", strings.Repeat("x", 256)},
	} {
		for _, address := range addresses {
			encoded := percentEncode(address)
			for text, value := range map[string]string{
				"{subject}": address, "{header.h}": address, "{subject|unescape}": encoded, "{subject.1|unescape}": encoded, "{header.h|unescape}": encoded,
			} {
				if got, err := mustTemplate(t, text, syntax).Render(withValue(value)); err == nil {
					t.Errorf("%s with %q reaches %q", text, value, got)
				}
			}
		}
	}
	if got, err := mustTemplate(t, "p.{header.h|unescape}", KeySyntax).Render(withValue("a%2Eb")); err == nil {
		t.Errorf("unescape added a token: %q", got)
	}
}

func TestMistakenPlaceholdersGetAdvice(t *testing.T) {
	for text, want := range map[string]string{
		"{headers.x}": "write {header.x}", `{headers["x"]}`: "write {header.x}", "{headers.x|escape}": "write {header.x|escape}",
		"{body.a | escape}": "no spaces", "{subject|lower}": "|escape and |unescape", "{body.a[x]}": "{body.lines[0].sku}",
		"{properties.typ}": "not a property", "{property.type}": "{properties.NAME}", "{reply_to}": "{properties.reply_to}",
		"{death.cause}": "not a field of death", "{death}": "{death.queue}", "{message_id}": "write {id}",
	} {
		if _, err := ParseTemplate(text, SubjectSyntax); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
