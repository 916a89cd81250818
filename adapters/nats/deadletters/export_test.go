package deadletters

// TrimAtOnce makes advisories old as soon as they are stored.
func (d *DeadLetters) TrimAtOnce() { d.keepFor = 0 }
