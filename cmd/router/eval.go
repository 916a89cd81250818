package main

import (
	"context"
	"encoding/json"
	"os"

	"wasmrouter/cmd/router/internal/messageflags"
	"wasmrouter/engine/admin"
	"wasmrouter/engine/expr"
)

// maxEvalBody bounds --body-file at the largest message that RabbitMQ can be set to take.
const maxEvalBody = 512 << 20

type evalCommand struct {
	Expression string `arg:"" name:"expr" help:"The expression, as in a routes file."`
	messageflags.Flags
	// A guest is not told the exchange, so this flag is not among the shared ones.
	Exchange string `help:"The exchange that the message was published to."`
}

func (c evalCommand) Run(ctx context.Context) error {
	expression, err := expr.Compile(c.Expression)
	if err != nil {
		return admin.Usagef("%w", err)
	}
	m, err := c.Build(ctx, maxEvalBody)
	if err != nil {
		return err
	}
	m.Exchange = c.Exchange
	result, err := expression.Eval(expr.NewInput(m, nil))
	if err != nil {
		return err
	}
	value, err := result.AppendJSON(nil)
	if err != nil {
		return err
	}
	return printJSON(os.Stdout, json.RawMessage(value))
}
