package main

import (
	"fmt"

	"wasmrouter/cmd/router/internal/completion"
)

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (c completionCommand) Run() error {
	_, err := fmt.Print(completion.Scripts[c.Shell])
	return err
}
