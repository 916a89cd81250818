package parking

import "testing"

func TestErrorsThatDifferInIDsHaveOneCause(t *testing.T) {
	for want, details := range map[string][]string{
		"order # not found": {
			"order 17 not found", "order 550e8400-e29b-41d4-a716-446655440000 not found\r\n\tat Orders.java:12",
			"\n  order ORD-7 not found ", "order 0x1F not found", "order deadbeef not found", "order -1.5e+3 not found",
		},
		`no customer "#" in "eu"`:      {`no customer "cus_9fAb" in "eu"`, `no customer "4" in "eu"`},
		"expired at #.":                {"expired at 2026-01-31T14:00:00.5+01:00.", "expired at Sat Jan 31 14:00:00 2026.", "expired at 1/31/2026 2:00 PM."},
		"dial #: timeout after #":      {"dial 10.0.0.1:5432: timeout after 30s", "dial 10.1.2.3:80: timeout after 1m2.5s"},
		"unknown lines [#]":            {"unknown lines [1]", "unknown lines [1, 22, 333]"},
		"cannot write to <#>":          {"cannot write to <ann.lee+7@example.com>", "cannot write to <bob@mail.example.org>"},
		"订单#不存在":                       {"订单42不存在", "订单7不存在"},
		"May not be null: @Valid face": {"May not be null: @Valid face"},
		"":                             {"", " \n"},
	} {
		for _, detail := range details {
			if got := (&Summary{Detail: detail}).cause().maskedLine; got != want {
				t.Errorf("%q has the cause %q, want %q", detail, got, want)
			}
		}
	}
}

// Journals and scripts keep these ids.
func TestACauseKeepsItsID(t *testing.T) {
	s := Summary{Route: "orders", Reason: "refused", Detail: "rejected", Error: "order 17 not found"}
	if got, want := s.cause().id(), "84f655d385"; got != want {
		t.Errorf("the id is %s, want %s", got, want)
	}
}
