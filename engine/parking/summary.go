package parking

import (
	"strconv"

	"github.com/tidwall/gjson"

	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

// parseOwnSummary reads a summary as this release writes it, in a third of the time that encoding/json takes.
// It reports false for any other line, which is left to store.DecodeVersioned to read or to explain.
func (s *Summary) parseOwnSummary(line string) bool {
	ok := gjson.Valid(line)
	text := func(member gjson.Result) string {
		ok = ok && member.Type == gjson.String
		return member.Str
	}
	number := func(member gjson.Result) int {
		n, err := strconv.Atoi(member.Raw)
		ok = ok && err == nil
		return n
	}
	gjson.Parse(line).ForEach(func(name, member gjson.Result) bool {
		switch name.Str {
		case "version":
			s.Version = number(member)
		case "route":
			s.Route = text(member)
		case "reason":
			s.Reason = message.Reason(text(member))
		case "detail":
			s.Detail = text(member)
		case "error":
			s.Error = text(member)
		case "output":
			s.Output = text(member)
		case "subject":
			s.Subject = text(member)
		case "message_id":
			s.MessageID = text(member)
		case "attempts":
			s.Attempts = number(member)
		case "parked_at":
			ok = ok && s.ParkedAt.UnmarshalJSON([]byte(member.Raw)) == nil
		case "body_size":
			s.BodySize = number(member)
		default:
			ok = false
		}
		return ok
	})
	return ok && s.Version == store.FormatVersion
}
