package expr

import (
	"strings"
	"testing"

	"wasmrouter/engine/message"
)

func TestConditionErrorsSayWhatToWrite(t *testing.T) {
	for source, want := range map[string]string{
		`body.a = 1`:                        `body.a == 1`,
		`body.a = 'x = y' AND NOT body.b`:   `body.a == 'x = y' and not body.b`,
		`body.a === 1 & body.b <> 2`:        `body.a == 1 && body.b != 2`,
		`body.a is not null`:                `body.a != nil`,
		`body.a == True`:                    `body.a == true`,
		`amount > 1`:                        `body.amount > 1`,
		`body.é == 'é' and größe > 1`:       `body.é == 'é' and body.größe > 1`,
		`Subject == 'a'`:                    `subject == 'a'`,
		`header.x == "a"`:                   `headers.x == "a"`,
		`header('x') == 'a'`:                `headers['x'] == 'a'`,
		`payload.a > 1,000`:                 `body.a > 1000`,
		`$.a > 1`:                           `body.a > 1`,
		`msg.subject == 'a'`:                `subject == 'a'`,
		`{subject} == 'a'`:                  `subject == 'a'`,
		`headers.ce-type == "a"`:            `headers["ce-type"] == "a"`,
		`headers.message-id == 'a'`:         `headers['message-id'] == 'a'`,
		`headers.x-b3-traceid != nil`:       `headers['x-b3-traceid'] != nil`,
		`body.ship-to.city == 'a'`:          `body['ship-to'].city == 'a'`,
		`any(body.lines, .unit-price > 1)`:  `any(body.lines, #['unit-price'] > 1)`,
		`subject == orders.new`:             `subject == 'orders.new'`,
		`body.a in [eu, us]`:                `body.a in ['eu', 'us']`,
		`body.a in ('eu', 'us')`:            `body.a in ['eu', 'us']`,
		`body.a == “eu”`:                    `body.a == "eu"`,
		`subject.startsWith('a')`:           `subject startsWith 'a'`,
		`startsWith(subject, 'a')`:          `subject startsWith 'a'`,
		`subject == 'orders.*'`:             `subject matches '^orders[.][^.]+$'`,
		`subject = 'orders.>'`:              `subject startsWith 'orders.'`,
		`subject != "orders.#"`:             `not (subject startsWith "orders.")`,
		`subject in ['a', 'b.>']`:           `subject startsWith 'b.'`,
		`subject matches '*.new'`:           `subject matches '^[^.]+[.]new$'`,
		`subject matches 'orders.>'`:        `subject startsWith 'orders.'`,
		`subject startsWith 'orders.>'`:     `subject startsWith 'orders.'`,
		`headers["Nats-Msg-Id"] == "a"`:     ``,
		`headers["Router-Message-Type"]!=1`: ``,
		`'x-death' in headers`:              ``,
	} {
		_, err := CompileCondition(source)
		switch {
		case err == nil:
			t.Errorf("%s was accepted", source)
		case want == "" && !strings.Contains(err.Error(), "never among the headers"), want != "" && !strings.HasSuffix(err.Error(), ": write "+want):
			t.Errorf("%s: got %v, want %s", source, err, want)
		case want != "":
			mustCondition(t, want)
		}
	}
}

func TestConditionsThatOnlyLookLikeMistakes(t *testing.T) {
	for _, source := range []string{
		`body.a-body.b > 0`, `body.a-1 > 0`, `body.a-1-body.b > 0`, `body.a-1.5 > 0`, `body.a-len(id) > 0`, `body.a-body["b"] > 0`, `body.a-body?.b > 0`,
		`body.a-headers.n-body.b > 0`, `any(body, .a-.b > 0)`, `id == 'a.b-c'`, `body.a == 'x.*'`, `subject contains '*'`, `subject matches 'orders.*'`,
		`subject matches '^a[.][*]$'`, `headers["Router-Original-x-death"] != nil`, `headers.cc == 'a'`,
	} {
		mustCondition(t, source)
	}
}

func TestSuggestedPatternMatchesLikeTheFilter(t *testing.T) {
	for _, filter := range []string{"a.*", "a.>", "*.b", "a.*.c", "*.b.>"} {
		_, err := CompileCondition("subject == '" + filter + "'")
		_, suggested, _ := strings.Cut(err.Error(), ": write ")
		for _, subject := range []string{"a", "a.b", "a.b.c", "ab.b", "axb", "x.b.c.d"} {
			if got, _ := mustCondition(t, suggested).Matches(NewInput(&message.Message{Subject: subject}, nil)); got != message.SubjectCovers(filter, subject) {
				t.Errorf("%s is %v for %s", suggested, got, subject)
			}
		}
	}
}

func TestTemplateErrorsSayWhatToWrite(t *testing.T) {
	for text, want := range map[string]string{
		`{headers.x}`: "write {header.x}", `{headers["a-b"]}`: "write {header.a-b}", `{ subject }`: "write {subject}", `{routing_key}`: "write {subject}",
		`{subject[1]}`: "write {subject.1}", `{subject.2:}`: "write {subject.2..}", `{subject.0}`: "write {subject.1}", `{region}`: "write {header.region}",
		`{queue}`: "write {origin}", `{payload.a}`: "{body.customer.id}", `{header.Router-Message-Type}`: "never among the headers", `a..b`: `"a..b" has an empty token`,
	} {
		if _, err := ParseTemplate(text, SubjectSyntax); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
