package management

import "math"

// DropsHeadAt returns how many messages of a size the queue holds before it drops its oldest, if it ever does.
func (q *Queue) DropsHeadAt(size int64) (messages int64, drops bool) {
	messages = math.MaxInt64
	if limit, ok := q.limit("max-length"); ok && limit >= 0 {
		messages = limit
	}
	if limit, ok := q.limit("max-length-bytes"); ok && limit >= 0 {
		messages = min(messages, limit/max(size, 1))
	}
	return messages, q.dropsHead()
}
