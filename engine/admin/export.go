package admin

import "wasmrouter/engine/parking"

// ExportedRecord is a parked record in the form that JSON keeps without loss.
type ExportedRecord struct {
	*parking.Record
	Body []byte `json:"body"`
}

// Export adds the body to a record that was read whole.
func Export(r *parking.Record) ExportedRecord { return ExportedRecord{r, r.Message.Body} }
