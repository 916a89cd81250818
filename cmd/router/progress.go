package main

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/operation"
	"wasmrouter/internal/display"
)

// maxPrintedSkips is how many unreadable records are named. The command's error counts them all.
const maxPrintedSkips = 10

// progressPrinter implements admin.Progress on standard error.
type progressPrinter struct {
	skipped int
	// bar and total are set when an operation starts.
	bar   *progressbar.ProgressBar
	total uint64
}

func printStoreFull(w io.Writer, limit string) {
	if limit != "" {
		printLine(w, "Warning: the store is full: %s. No message can be parked until you redrive or purge some, or make room.", limit)
	}
}

func (*progressPrinter) StoreFull(limit string) { printStoreFull(os.Stderr, limit) }

func (p *progressPrinter) RecordSkipped(err error) {
	p.skipped++
	if p.skipped <= maxPrintedSkips {
		printLine(os.Stderr, "router: %v", err)
	}
}

func (*progressPrinter) WaitingForLease(op operation.Operation, most time.Duration) {
	printLine(os.Stderr, "%s holds the lease of operation %s; watching for up to %s whether it is alive", op.Owner, op.ID, most)
}

func (p *progressPrinter) OperationStarted(op operation.Operation) {
	printLine(os.Stderr, "%s of %s, as operation %s", op.Verb, display.Plural(admin.Remaining(&op), "message"), op.ID)
	p.total = op.Total
	p.bar = progressbar.NewOptions64(int64(op.Total), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetVisibility(isTerminal(os.Stderr)),
		progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("msg"),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	p.OperationAdvanced(op.Progress)
}

func (p *progressPrinter) OperationAdvanced(progress operation.Progress) {
	_ = p.bar.Set64(int64(min(progress.Done, p.total)))
}
