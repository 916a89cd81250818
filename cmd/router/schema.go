package main

import (
	"encoding/json"
	"os"

	"wasmrouter/engine/config"
)

type schemaCommand struct{}

func (schemaCommand) Run() error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(config.FileSchema())
}
