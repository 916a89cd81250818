package management

import (
	"encoding/json"
	"testing"
)

func TestOperatorPoliciesAreMergedIntoAQueuesPolicy(t *testing.T) {
	t.Parallel()
	const own = `{"max-length":10,"overflow":"drop-head"}`
	for name, c := range map[string]struct{ operators, want string }{
		"another queue": {`[{"pattern":"^x","apply-to":"queues","definition":{"expires":1}}]`, own},
		"another type":  {`[{"pattern":"","apply-to":"classic_queues","definition":{"expires":1}}]`, own},
		"the lower number": {
			`[{"pattern":"^in$","apply-to":"quorum_queues","definition":{"max-length":20,"expires":1,"overflow":"reject-publish"}}]`,
			`{"expires":1,"max-length":10,"overflow":"reject-publish"}`,
		},
		"the highest priority": {
			`[{"apply-to":"all","definition":{"max-length":1}},{"apply-to":"all","priority":1,"definition":{"max-length":2}}]`,
			`{"max-length":2,"overflow":"drop-head"}`,
		},
		"a lookahead only tightens": {
			`[{"pattern":"^(?!amq)","apply-to":"all","definition":{"max-length":1,"overflow":"reject-publish"}}]`,
			`{"max-length":1,"overflow":"drop-head"}`,
		},
	} {
		q := Queue{Name: "in", Type: "quorum"}
		var operators []policyJSON
		if json.Unmarshal([]byte(own), &q.Policy) != nil || json.Unmarshal([]byte(c.operators), &operators) != nil {
			t.Fatalf("%s: bad JSON", name)
		}
		q.applyOperatorPolicies(operators)
		if got, _ := json.Marshal(q.Policy); string(got) != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
