package admin

import (
	"fmt"

	"wasmrouter/engine/export"
	"wasmrouter/engine/parking"
)

// ExportedRecord is a parked record in the form that JSON keeps without loss.
type ExportedRecord struct {
	parking.Summary
	parking.Details
	// SummaryChecksum is that of the summary's subject and message id. They only repeat the
	// message's, so an import must know whether it is they or the message that was edited.
	SummaryChecksum string `json:"summary_checksum,omitempty"`
	export.Body
}

// Export adds the body to a record that was read whole.
func Export(r *parking.Record) ExportedRecord {
	return ExportedRecord{Summary: r.Summary, Details: r.Details, SummaryChecksum: summaryChecksum(&r.Summary), Body: export.NewBody(r.Message.Body)}
}

func summaryChecksum(s *parking.Summary) string {
	return export.Checksum(fmt.Appendf(nil, "%d %s%s", len(s.Subject), s.Subject, s.MessageID))
}
