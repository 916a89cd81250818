package links

import "fmt"

// BreakAfter closes each connection once it has carried so many bytes in one direction.
func (l *Link) BreakAfter(d Direction, bytes int) {
	l.tb.Helper()
	l.add("limit_data", d, fmt.Sprintf(`{"bytes": %d}`, bytes))
}
