package admin

import (
	"wasmrouter/engine/export"
	"wasmrouter/engine/parking"
)

// ExportedRecord is a parked record in the form that JSON keeps without loss.
type ExportedRecord struct {
	parking.Summary
	parking.Details
	export.Body
}

// Export adds the body to a record that was read whole.
func Export(r *parking.Record) ExportedRecord {
	return ExportedRecord{Summary: r.Summary, Details: r.Details, Body: export.NewBody(r.Message.Body)}
}
