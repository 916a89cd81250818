package tenants

import (
	"testing"

	"wasmrouter/test/rig"
)

func TestCasesCanExpectAMessageToWait(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Unmanaged + rig.Route("main", rig.FromQueue, queues.to, `to.audit = { broker = "rabbit", queue = "audit" }`))
	test := func(unroutable, expect string) rig.Result {
		r.Write("routes.test.toml", []byte("[cases.one]\nroute = 'main'\nsubject = 'in.a'\nunroutable = "+unroutable+"\nexpect = "+expect))
		return r.Command("test")
	}
	for _, c := range []struct {
		unroutable, expect string
		status             int
		says               string
	}{
		{`["out"]`, `{ to = ["audit"], waits_for = ["out"] }`, 0, "1 passed"},
		{`["out"]`, `{ to = ["audit"], parked = "unroutable" }`, 1, `got   to audit, and waits for its address at out: to have it parked, set hold = "output"`},
		{`["out"]`, `{ waits_for = ["out"] }`, 1, "want  waits for its address at out"},
		{`["audit"]`, `{ waits_for = ["audit"] }`, 2, `output "audit" has no hold for each address`},
		{`["audit"]`, `{ waits_for = ["out"] }`, 2, "is not in `unroutable`"},
		{`["out"]`, `{ waits_for = ["out"], dropped = true }`, 2, "neither parked nor dropped"},
	} {
		result := test(c.unroutable, c.expect)
		rig.Equal(t, "the status for "+c.expect, result.Status, c.status)
		rig.Contains(t, result.Stdout+result.Stderr, c.says)
	}
}
