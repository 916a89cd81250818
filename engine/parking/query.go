package parking

import (
	"cmp"
	"errors"
	"fmt"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

// query is a selection, and what is wanted of each record that it selects.
type query struct {
	Selection
	mode ReadMode
	// by is an expression whose value is wanted.
	by         string
	wantsCause bool
}

// match is a selected record, with what the query wanted of it.
type match struct {
	record *Record
	cause  cause
	value  value
}

// verdict is what a query makes of one entry. All of it is zero if the entry is not selected.
type verdict struct {
	match
	// notJudged is the error of an expression, and err that of reading the record.
	notJudged, err error
}

// judge is a compiled query. It is safe for concurrent use.
type judge struct {
	query
	condition  *expr.Condition
	expression *expr.Expression
	parts      partialDecoder
}

func newJudge(q query) (*judge, error) {
	j := &judge{query: q, parts: newPartialDecoder(expr.ReadsOf(q.Where, q.by))}
	var whereErr, byErr error
	if q.Where != "" {
		j.condition, whereErr = expr.CompileParkedCondition(q.Where)
	}
	if q.by != "" {
		j.expression, byErr = expr.CompileParked(q.by)
	}
	return j, cmp.Or(whereErr, byErr)
}

func (j *judge) hasExpression() bool { return j.condition != nil || j.expression != nil }

// needsObject reports whether the entry lacks something that the query reads.
func (j *judge) needsObject(entry store.Entry) bool {
	return entry.Object != "" && (len(entry.Data) == 0 || j.mode == Whole || j.hasExpression())
}

// decide decodes no more of a record's data than it needs.
func (j *judge) decide(entry store.Entry, data []byte) verdict {
	r, rest, err := decodeSummary(entry, data)
	if err != nil || !j.matchesSummary(&r.Summary) {
		return verdict{err: err}
	}
	v := verdict{match: match{record: r}}
	if j.hasExpression() {
		v = j.evaluate(r, rest)
	}
	if v.record == nil {
		return v
	}
	if j.mode == Whole {
		if err := r.decodeDetails(rest); err != nil {
			return verdict{err: err}
		}
	}
	if j.wantsCause {
		v.cause = r.cause()
	}
	return v
}

func (j *judge) evaluate(r *Record, rest []byte) verdict {
	m, death, err := j.parts.decode(&r.Summary, rest)
	if err != nil {
		return verdict{err: err}
	}
	in := expr.NewParkedInput(m, death, expr.Parked{Reason: r.Reason, Detail: r.Detail, Route: r.Route, Attempts: r.Attempts, Now: j.Now})
	if j.condition != nil {
		holds, err := j.condition.Matches(in)
		if err != nil {
			return verdict{notJudged: &expressionError{r.ID, "--where", err}}
		}
		if !holds {
			return verdict{}
		}
	}
	found := match{record: r}
	if j.expression != nil {
		found.value, err = valueOf(j.expression, in)
		if err != nil {
			return verdict{notJudged: &expressionError{r.ID, "--by", err}}
		}
	}
	return verdict{match: found}
}

// expressionError says why an expression has no value for one record.
type expressionError struct {
	id   uint64
	flag string
	err  error
}

func (e *expressionError) Error() string {
	detail := e.err.Error()
	if failure, ok := errors.AsType[*message.Failure](e.err); ok {
		detail = failure.Detail
	}
	return fmt.Sprintf("%s fails on parked record %d: %s", e.flag, e.id, detail)
}
