package eval

// loop is a function that evaluates a predicate for the elements of a list.
// Only count and sum may have no predicate.
type loop func(e *evaluation, l list, predicate *node) value

var loops = map[string]loop{
	"any":    func(e *evaluation, l list, p *node) value { return e.find(l, p, true) },
	"none":   func(e *evaluation, l list, p *node) value { return !e.find(l, p, true) },
	"all":    func(e *evaluation, l list, p *node) value { return !e.find(l, p, false) },
	"one":    func(e *evaluation, l list, p *node) value { return e.count(l, p) == 1 },
	"count":  func(e *evaluation, l list, p *node) value { return e.count(l, p) },
	"sum":    (*evaluation).sum,
	"filter": (*evaluation).filter,
	"map":    (*evaluation).mapList,
}

// loopSource returns the list that a loop passes over, or nil after an error.
func (e *evaluation) loopSource(function string, v value) list {
	switch v := v.(type) {
	case list:
		return v
	case string:
		return e.bytesOf(v)
	case object:
		if v.length() == 0 {
			return listOf(nil)
		}
	}
	e.fail("%s cannot loop over %s", function, kindOf(v))
	return nil
}

// find reports whether the predicate gives want for some element.
func (e *evaluation) find(l list, predicate *node, want bool) bool {
	for i, item := range e.each(l) {
		if e.truthOf(e.evalFor(predicate, item, i)) == want {
			return true
		}
	}
	return false
}

func (e *evaluation) count(l list, predicate *node) (count int) {
	for i, item := range e.each(l) {
		if predicate != nil {
			item = e.evalFor(predicate, item, i)
		} else if item == nil {
			e.fail("expected true or false, but found nil")
		}
		if e.truthOf(item) {
			count++
		}
	}
	return count
}

func (e *evaluation) sum(l list, predicate *node) value {
	total, operands := value(0), make([]value, 2)
	for i, item := range e.each(l) {
		if predicate != nil {
			item = e.evalFor(predicate, item, i)
		}
		var ok bool
		operands[0], operands[1] = plain(item), total
		total, ok = addNumbers(e, operands)
		if !ok {
			return e.fail("sum cannot add %s", kindOf(item))
		}
	}
	return total
}

func (e *evaluation) filter(l list, predicate *node) value {
	predicate = e.withScope(predicate)
	return e.build(func() cursor {
		next, index := e.elements(l), -1
		return func() (value, bool) {
			for {
				item, ok := next()
				index++
				if !ok || e.truthOf(e.evalFor(predicate, item, index)) {
					return item, ok
				}
			}
		}
	})
}

func (e *evaluation) mapList(l list, predicate *node) value {
	predicate = e.withScope(predicate)
	return e.build(func() cursor {
		next, index := e.elements(l), -1
		return func() (value, bool) {
			item, ok := next()
			if !ok {
				return nil, false
			}
			index++
			return e.evalFor(predicate, item, index), true
		}
	})
}
