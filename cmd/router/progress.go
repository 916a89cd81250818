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

const (
	// maxPrintedSkips is how many unreadable records are named. The command's error counts them all.
	maxPrintedSkips = 10
	// scanBarDelay is how long a scan runs before it has a progress bar.
	scanBarDelay = 500 * time.Millisecond
)

// progressPrinter implements admin.Progress on standard error.
type progressPrinter struct {
	skipped int
	// bar and total are set when an operation starts.
	bar   *progressbar.ProgressBar
	total uint64
	// scanBegan and scanBar are zero between scans.
	scanBegan time.Time
	scanBar   *progressbar.ProgressBar
}

func newBar(total uint64, unit string) *progressbar.ProgressBar {
	return progressbar.NewOptions64(int64(total), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetVisibility(isTerminal(os.Stderr)),
		progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString(unit),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
}

func (p *progressPrinter) RecordsRead(read, total uint64) {
	switch {
	case read == total:
		if p.scanBar != nil {
			_ = p.scanBar.Finish()
		}
		p.scanBegan, p.scanBar = time.Time{}, nil
	case p.scanBegan.IsZero():
		p.scanBegan = time.Now()
	case p.scanBar != nil:
		_ = p.scanBar.Set64(min(int64(read), p.scanBar.GetMax64()))
	case time.Since(p.scanBegan) > scanBarDelay && isTerminal(os.Stderr):
		p.scanBar = newBar(total, "records")
	}
}

// withoutScanBar is for a command that writes to the terminal while it scans.
type withoutScanBar struct{ admin.Progress }

func (withoutScanBar) RecordsRead(_, _ uint64) {}

func (*progressPrinter) RecordsNotJudged(count uint64, first error) {
	printLine(os.Stderr, "Warning: left out %s that could not be judged. The first: %v", display.Plural(count, "message"), first)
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
	p.bar = newBar(op.Total, "msg")
	p.OperationAdvanced(op.Progress)
}

func (p *progressPrinter) OperationAdvanced(progress operation.Progress) {
	_ = p.bar.Set64(int64(min(progress.Done, p.total)))
}
