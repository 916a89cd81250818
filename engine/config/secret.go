package config

// Secret is a password or token. It prints as a placeholder, whatever the verb.
type Secret struct{ value *string }

// Reveal returns the secret itself, to be handed to a broker.
func (s Secret) Reveal() string {
	if s.value == nil {
		return ""
	}
	return *s.value
}

func (Secret) String() string { return "[secret]" }

func newSecret(value string) Secret {
	if value == "" {
		return Secret{}
	}
	return Secret{value: &value}
}
