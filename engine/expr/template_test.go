package expr

import (
	"errors"
	"strings"
	"testing"

	"wasmrouter/engine/message"
)

func mustTemplate(t *testing.T, text string, syntax Syntax) Template {
	t.Helper()
	template, err := ParseTemplate(text, syntax)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return template
}

// withValue returns a message whose subject and whose header h are value.
func withValue(value string) *Input {
	return NewInput(&message.Message{Subject: value, Headers: message.Headers{{Name: "h", Value: message.Text(value)}}}, nil)
}

func TestTemplateRenders(t *testing.T) {
	m := &message.Message{Subject: "a.б.c", Origin: "in.box", Headers: message.Headers{{Name: "x.y", Value: message.Text("東京")}}}
	for _, c := range []struct{ text, address, pattern string }{
		{"fixed.one", "fixed.one", "fixed.one"},
		{"a{{b}}", "a{b}", "a{b}"},
		{"{subject}", "a.б.c", ">"},
		{"p.{subject}.q", "p.a.б.c.q", "p.>"},
		{"p.x{subject.2}y.q", "p.xбy.q", "p.*.q"},
		{"p.{subject.3}.v{subject.2..}", "p.c.vб.c", "p.*.>"},
		{"p.{header.x.y}", "p.東京", "p.*"},
		{"dead.{origin}", "dead.in.box", "dead.>"},
	} {
		template := mustTemplate(t, c.text, SubjectSyntax)
		if got, err := template.Render(NewInput(m, nil)); got != c.address || err != nil || template.Pattern() != c.pattern {
			t.Errorf("%s gives %q, %v under %q; want %q under %q", c.text, got, err, template.Pattern(), c.address, c.pattern)
		}
	}
}

func TestTemplateKeepsValuesAsData(t *testing.T) {
	for _, c := range []struct {
		syntax            Syntax
		text, value, want string
	}{
		{SubjectSyntax, "p.{subject}", "a.*", "wildcard"},
		{SubjectSyntax, "p.{subject}", ">", "wildcard"},
		{SubjectSyntax, "p.{subject}", "a b", "white space"},
		{SubjectSyntax, "p.{header.h}", "a\r\nb", "white space"},
		{SubjectSyntax, "p.{subject}", "a..b", "empty token"},
		{SubjectSyntax, "p.{subject}", "", "is empty"},
		{SubjectSyntax, "p.{subject}", "\xff", "UTF-8"},
		{SubjectSyntax, "{subject}", "$JS.API.INFO", `begins with "$"`},
		{SubjectSyntax, "_IN{subject}", "BOX.a", "_INBOX"},
		{SubjectSyntax, "{subject}", strings.Repeat("a", 1025), "limit of 1024"},
		{SubjectSyntax, "p.{subject.3}", "a.b", "no token 3"},
		{SubjectSyntax, "p.{header.h}", "a.b", "cannot add tokens"},
		{SubjectSyntax, "p.{header.other}", "a", "no such header"},
		{QueueSyntax, "{subject}", "amq.rabbitmq.reply-to", "amq."},
		{QueueSyntax, "{header.h}.main.retry", "router", "own queues"},
	} {
		_, err := mustTemplate(t, c.text, c.syntax).Render(withValue(c.value))
		failure, ok := errors.AsType[*message.Failure](err)
		if !ok || failure.Reason != message.BadAddress || !strings.Contains(failure.Detail, c.want) || !strings.Contains(failure.Detail, "{") {
			t.Errorf("%s with %.20q: got %v, want bad_address with the placeholder and %q", c.text, c.value, err, c.want)
		}
	}
}

func TestTemplateForwardsAnyRoutingKey(t *testing.T) {
	for _, key := range []string{"", "two words", "a..#", "$x", "\xff"} {
		if got, err := mustTemplate(t, "{subject}", KeySyntax).Render(withValue(key)); got != key || err != nil {
			t.Errorf("%q became %q, %v", key, got, err)
		}
	}
}

func TestParseTemplateRejects(t *testing.T) {
	for _, text := range []string{
		"", "a b", "a.*", "a.>", "a..b", "{subject}.", "$JS.{subject}", "_INBOX.a", "{", "a}", "{}", "{body.}",
		"{subject.0}", "{subject.-1}", "{subject.x}", "{header}", "{header.}", "{origin.1}", strings.Repeat("a", 1025),
	} {
		if _, err := ParseTemplate(text, SubjectSyntax); err == nil {
			t.Errorf("%.20q was accepted", text)
		}
	}
}

func TestCommonAddressesDoNotAllocate(t *testing.T) {
	in := withValue("orders.eu.new")
	for _, text := range []string{"orders.all", "{subject}"} {
		for _, syntax := range []Syntax{SubjectSyntax, KeySyntax, QueueSyntax} {
			template := mustTemplate(t, text, syntax)
			if n := testing.AllocsPerRun(100, func() {
				if address, err := template.Render(in); err != nil || !message.SubjectCovers("orders.>", address) {
					t.Fatal(address, err)
				}
			}); n != 0 {
				t.Errorf("%s allocates %v times", text, n)
			}
		}
	}
}
