package eval

// memberSize is about how many bytes a builtObject takes for one member.
const memberSize = 64

// ofMembers returns keys, values or toPairs.
func ofMembers(element func(name string, member value) value) function {
	return func(e *evaluation, arguments []value) (value, bool) {
		o, ok := arguments[0].(object)
		if !ok {
			return nil, false
		}
		return e.build(func() cursor {
			position := 0
			return func() (value, bool) {
				if position == o.length() {
					return nil, false
				}
				position++
				return element(o.memberAt(e, position-1)), true
			}
		}), true
	}
}

// put sets a member of an object that is being built. A name that is there already keeps its place.
func (e *evaluation) put(o *builtObject, name string, member value) {
	if _, found := o.values[name]; !found {
		o.names = append(o.names, name)
		e.reserveText(memberSize)
	}
	o.values[name] = member
}

func merge(e *evaluation, arguments []value) (value, bool) {
	merged := &builtObject{values: map[string]value{}}
	for _, argument := range arguments {
		switch o := argument.(type) {
		case *jsonObject:
			for name, raw := range o.raw.MembersAsWritten() {
				if !e.countElement() {
					break
				}
				e.put(merged, e.textOf(name), e.fromJSON(raw))
			}
		case *builtObject:
			for _, name := range o.order() {
				if !e.countElement() {
					break
				}
				e.put(merged, name, o.values[name])
			}
		default:
			return nil, false
		}
	}
	return merged, true
}

func fromPairs(e *evaluation, arguments []value) (value, bool) {
	pairs, ok := arguments[0].(list)
	if !ok {
		return nil, false
	}
	o, kept := &builtObject{values: map[string]value{}}, 0
	for _, item := range e.each(pairs) {
		// The object keeps the text of every element, which the loop counts as no longer in use.
		before := e.text
		pair, ok := item.(list)
		if !ok || pair.length() != 2 {
			return e.fail("fromPairs takes a list of [key, value] pairs"), true
		}
		key, member := pair.at(e, 0), pair.at(e, 1)
		name, ok := plain(key).(string)
		if !ok {
			return e.fail("a key must be text, but is %s", kindOf(key)), true
		}
		e.put(o, name, member)
		kept += e.text - before + builtSize(pair)
		e.text = before
		e.checkRoom(kept)
	}
	e.text += kept
	return o, true
}

// builtSize estimates the memory that a value holds beyond the body's.
func builtSize(v value) int {
	if l, ok := v.(*builtList); ok {
		return l.weight() * bytesPerStep
	}
	return 0
}

func concat(e *evaluation, arguments []value) (value, bool) {
	for _, argument := range arguments {
		if _, ok := argument.(list); !ok {
			return nil, false
		}
	}
	return e.flattened(listOf(arguments), 1), true
}

func flatten(e *evaluation, arguments []value) (value, bool) {
	l, ok := arguments[0].(list)
	if !ok {
		return nil, false
	}
	return e.flattened(l, allLevels), true
}

const allLevels = 1<<31 - 1

// flattened replaces each list in l by its elements, to that many levels.
func (e *evaluation) flattened(l list, levels int) *builtList {
	return e.build(func() cursor {
		open := []cursor{e.elements(l)}
		return func() (value, bool) {
			for len(open) > 0 {
				item, ok := open[len(open)-1]()
				nested, isList := item.(list)
				switch {
				case !ok:
					open = open[:len(open)-1]
				case !isList || len(open) > levels:
					return item, true
				case e.spendOnDepth(nested, len(open)):
					open = append(open, e.elements(nested))
				}
			}
			return nil, false
		}
	})
}
