package meter

import "iter"

// A portion's function bodies come to an eighth of the module's size, or to minPortionBytes if that is more.
const portionsInModule, minPortionBytes = 8, 128 << 10

// Portions returns modules that are all valid only if binary is, which Rewrite must have accepted. Each has some of the
// function bodies, and `unreachable` in place of the rest. To validate a whole module takes wazero over twenty times its size.
//
// They have no custom sections. Those have no bearing on validity, and wazero trusts the sizes in them.
func Portions(binary []byte) iter.Seq[[]byte] {
	before, bodies, after := splitAtCode(binary)
	limit := max(len(binary)/portionsInModule, minPortionBytes)
	return func(yield func([]byte) bool) {
		if len(bodies) == 0 {
			yield(before)
			return
		}
		for from := 0; from < len(bodies); {
			section, size, next := vector{}, 0, from
			for i, body := range bodies {
				if i >= from && size < limit {
					size, next = size+len(body), i+1
				} else {
					body = []byte{0, opUnreachable, opEnd} // no locals
				}
				section.add(code{}.bytes(body))
			}
			if !yield(code{}.op(before...).op(sectionCode).bytes(section.encode()).op(after...)) {
				return
			}
			from = next
		}
	}
}

// splitAtCode leaves out custom sections. If the module has no function bodies, all of it is in before.
func splitAtCode(binary []byte) (before code, bodies [][]byte, after code) {
	before = code(header)
	for r := (&reader{rest: binary[len(header):], err: new(error)}); r.more(); {
		id, section := r.byte(), r.bytes()
		if id == sectionCode {
			items := &reader{rest: section, err: r.err}
			items.each(func() { bodies = append(bodies, items.bytes()) })
		}
		switch {
		case id == sectionCustom:
		case len(bodies) == 0:
			before = before.op(id).bytes(section)
		case id != sectionCode:
			after = after.op(id).bytes(section)
		}
	}
	return before, bodies, after
}
