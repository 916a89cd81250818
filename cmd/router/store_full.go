package main

import (
	"context"
	"fmt"
	"os"
)

// storeFullNotice returns a sentence for the operator if the store is full, and otherwise "".
func (d *deployment) storeFullNotice(ctx context.Context) string {
	limit := d.store.Full(ctx)
	if limit == "" {
		return ""
	}
	return harmless("Warning: the store is full: " + limit + ". No message can be parked until you redrive or purge some, or make room.")
}

func (d *deployment) warnIfStoreFull(ctx context.Context) {
	if notice := d.storeFullNotice(ctx); notice != "" {
		fmt.Fprintln(os.Stderr, notice)
	}
}
