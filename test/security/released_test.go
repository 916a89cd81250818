package security

import "testing"

// Users have copied the lists of the last release. The router may ask for more, but must work when that is denied.
func TestReleasedPermissionsStillSuffice(t *testing.T) {
	t.Parallel()
	p := readPage(t, "testdata/released-security.md")
	f := newLimited(t, grants{nats: p.nats(), rabbit: p.rabbit("RabbitMQ")})
	f.CreateStream("ORDERS", "orders.>")
	f.retryParkAndRedrive("ORDERS", "orders.copy")
	f.Router.Stop()
}
