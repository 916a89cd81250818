package deadletters

import (
	"strings"
	"testing"

	"wasmrouter/test/rig"
)

// Each recipe goes through its whole life, on brokers whose settings the router cannot see.
func TestEveryRecipeOutlastsRepeatedDeaths(t *testing.T) {
	t.Parallel()
	onNATS, onRabbit := sides[0], sides[1]
	for name, c := range map[string]struct {
		side side
		// deaths is how often a message dies before it is parked.
		recipe, deaths int
	}{
		"JetStream":       {onNATS, jetStreamRecipe, 1},
		"private subject": {onNATS, privateSubjectRecipe, 1},
		"RabbitMQ":        {onRabbit, rabbitRecipe, 1},
		"policy":          {onRabbit, policyRecipe, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			if c.recipe == policyRecipe {
				r.NoRace = true
				r.AddGuest("guests/examples/policy")
			}
			a := c.side.start(t, r)
			r.Routes(rig.Unmanaged + recipe(t, c.recipe))
			router := r.Start(route)
			sent := rig.Messages("m", 30, 64)
			const failing = 3
			c.side.publish(r, sent)
			for round := 1; round <= 3; round++ {
				parked := r.WaitForParked(failing)
				rig.Equal(t, "parked messages", len(parked), failing)
				for _, p := range parked {
					rig.Contains(t, p.Detail, strings.Split(c.side.death, ", count")[0])
					rig.Equal(t, "attempts of "+p.MessageID, p.Attempts, c.deaths)
					rig.Equal(t, "deaths of "+p.MessageID, a.deaths(p.MessageID), round*c.deaths)
				}
				if round == 3 {
					a.fix()
				}
				rig.Contains(t, r.Output("redrive", "--all"), "3 delivered")
			}
			a.await(t, len(sent), failing)
			router.Stop()
			rig.Contains(t, r.Output("parked"), "No parked messages")
			if c.side.name == "rabbit" {
				rig.ExactlyOnce(t, sent, r.DrainQueue("sibling"))
			}
		})
	}
}

func (a *app) deaths(id string) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.failed[id])
}

// Each death adds headers, which must not grow until the message fits no frame.
func TestDeadLetterOutlastsSixtyRetries(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.NoRace = true
	r.AddGuest("guests/examples/policy")
	onRabbit := sides[1]
	a := onRabbit.start(t, r)
	r.Routes(rig.Unmanaged + strings.Replace(recipe(t, policyRecipe), `attempts = 3, delays = ["1s", "2s"]`, `attempts = 61, delays = ["10ms"]`, 1))
	r.Start(route)
	onRabbit.publish(r, rig.Messages("m", 1, 64))
	p := r.WaitForParked(1)[0]
	rig.Contains(t, p.Detail, onRabbit.death)
	rig.Equal(t, "deaths", a.deaths(p.MessageID), 61)
}
