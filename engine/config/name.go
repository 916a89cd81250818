package config

// CheckRouteName refuses a name that no route can have. Its error continues a sentence about the name.
func CheckRouteName(name string) error { return checkName(name) }
