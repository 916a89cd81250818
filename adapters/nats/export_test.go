package nats

// Hasten makes advisories old as soon as they are stored.
func (d *DeadLetters) Hasten() { d.life = 0 }
