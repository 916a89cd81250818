package rawjson

import (
	"errors"
	"strings"
)

// ErrTooLarge says that an edited document would pass its limit.
var ErrTooLarge = errors.New("the edited document is too large")

// Apply edits the document in text, which is a valid document with any white space around it. Text with
// no document counts as null. The value of each Set is in values, at the index of its edit.
//
// The result is nil if no byte changes. An error is a *PathError, or ErrTooLarge for a result of more than limit bytes.
func (e *Editor) Apply(text string, values []Value, limit int) ([]byte, error) {
	r := rewrite{text: Value(text), values: values, limit: limit, room: e.namesSize}
	for _, value := range values {
		r.room += len(value)
	}
	if err := r.document(e.root); err != nil {
		return nil, err
	}
	return r.out, nil
}

// rewrite is one pass over a text. It copies the text to out only as far as the last change.
type rewrite struct {
	text   Value
	values []Value
	limit  int
	// room is how much the text grows if each value is set once.
	room int

	// out is nil until the first change. It stands for the text before the offset copied.
	out    []byte
	copied int
	// trimmed holds the new values from which something had to be removed, so that each is read once.
	trimmed map[*place]Value
}

func (r *rewrite) document(root *place) error {
	var err error
	start := len(r.text) - len(strings.TrimLeft(string(r.text), " \t\r\n"))
	if start == len(r.text) {
		err = r.fillNull(root, start, start)
	} else {
		_, err = r.enter(root, start)
	}
	if err != nil || r.out == nil {
		return err
	}
	r.cut(len(r.text), len(r.text))
	return r.checkSize()
}

// cut leaves out the text between two offsets. What is appended to out next stands in its place.
func (r *rewrite) cut(from, to int) {
	if r.out == nil {
		r.out = make([]byte, 0, min(len(r.text)+r.room, r.limit))
	}
	r.out = append(r.out, r.text[r.copied:from]...)
	r.copied = to
}

func (r *rewrite) checkSize() error {
	if len(r.out) > r.limit {
		return ErrTooLarge
	}
	return nil
}

// value edits the member's value or the element that starts at an offset, and returns the offset after it. A nil p leaves it alone.
func (r *rewrite) value(p *place, start int) (int, error) {
	if p != nil && p.action == 0 {
		return r.enter(p, start)
	}
	end := r.text.valueEnd(start)
	if p == nil || p.action == Remove {
		return end, nil
	}
	value, err := r.newValue(p)
	if err != nil || value == r.text[start:end] {
		return end, err
	}
	r.cut(start, end)
	r.out = append(r.out, value...)
	return end, r.checkSize()
}

// enter makes the edits beneath p in the value that starts at an offset, and returns the offset after it.
func (r *rewrite) enter(p *place, start int) (int, error) {
	kind := r.text[start:].Kind()
	if err := p.checkKind(kind); err != nil {
		return 0, err
	}
	switch kind {
	case Object:
		return r.object(p, start)
	case Array:
		return r.array(p, start)
	default:
		end := start + len("null")
		return end, r.fillNull(p, start, end)
	}
}

// sequence is how far the members of an object or the elements of an array have been read.
type sequence struct {
	// end is the offset after the last item, or after the opening bracket. next is that of the next item, or of the closing bracket.
	end, next int
	// anyKept is true once an item has stayed.
	anyKept bool
}

func (r *rewrite) open(start int) sequence {
	return sequence{end: start + 1, next: r.text.skipSeparators(start + 1)}
}

func (r *rewrite) hasNext(s *sequence) bool { return r.text[s.next] != '}' && r.text[s.next] != ']' }

// item edits the next item of s, whose value starts at an offset. An item that is removed takes
// one comma with it: the one before it, or the one after it if it would be first.
func (r *rewrite) item(s *sequence, p *place, valueStart int) error {
	end, err := r.value(p, valueStart)
	if err != nil {
		return err
	}
	previousEnd, start := s.end, s.next
	s.end, s.next = end, r.text.skipSeparators(end)
	switch {
	case p == nil || p.action != Remove:
		s.anyKept = true
	case s.anyKept:
		r.cut(previousEnd, end)
	case r.hasNext(s):
		r.cut(start, s.next)
	default:
		r.cut(start, end)
	}
	return nil
}

func (r *rewrite) object(p *place, start int) (int, error) {
	var few [32]bool // This keeps found off the heap.
	found := few[:]
	if len(p.members) > len(few) {
		found = make([]bool, len(p.members))
	}
	s := r.open(start)
	for r.hasNext(&s) {
		nameEnd := r.text.stringEnd(s.next)
		name := r.text[s.next:nameEnd].Text()
		var child *place
		if i, named := p.memberIndex[name]; named {
			child, found[i] = p.members[i].place, true
		}
		if err := r.item(&s, child, r.text.skipSeparators(nameEnd)); err != nil {
			return 0, within(Step{Name: name}, err)
		}
	}
	for i, m := range p.members {
		if found[i] {
			continue
		}
		if err := m.checkMissing(); err != nil {
			return 0, within(Step{Name: m.name}, err)
		}
		if m.creates {
			r.cut(s.end, s.end)
			if err := r.appendMember(m, s.anyKept); err != nil {
				return 0, err
			}
			s.anyKept = true
		}
	}
	return s.next + 1, nil
}

func (r *rewrite) array(p *place, start int) (int, error) {
	s, ahead := r.open(start), p.positions
	for index := 0; r.hasNext(&s); index++ {
		child := p.each
		if len(ahead) > 0 && ahead[0].index == index {
			child, ahead = ahead[0].place, ahead[1:]
		}
		if err := r.item(&s, child, s.next); err != nil {
			return 0, within(Step{Kind: ByPosition, Position: index}, err)
		}
	}
	return s.next + 1, checkUnreached(ahead)
}

// fillNull puts an object in place of the null between two offsets, if an edit sets something beneath p.
func (r *rewrite) fillNull(p *place, start, end int) error {
	if err := p.checkMissing(); err != nil || p.action == Set || !p.creates {
		return err
	}
	r.cut(start, end)
	return r.appendObject(p)
}

func (r *rewrite) appendObject(p *place) error {
	r.out = append(r.out, '{')
	afterAnother := false
	for _, m := range p.members {
		if m.creates {
			if err := r.appendMember(m, afterAnother); err != nil {
				return err
			}
			afterAnother = true
		}
	}
	r.out = append(r.out, '}')
	return nil
}

func (r *rewrite) appendMember(m member, afterAnother bool) error {
	if afterAnother {
		r.out = append(r.out, ',')
	}
	r.out = append(r.out, m.label...)
	if m.action != Set {
		return within(Step{Name: m.name}, r.appendObject(m.place))
	}
	value, err := r.newValue(m.place)
	if err != nil {
		return within(Step{Name: m.name}, err)
	}
	r.out = append(r.out, value...)
	return r.checkSize()
}

// newValue returns what a Set puts at p, without what is removed beneath p.
func (r *rewrite) newValue(p *place) (Value, error) {
	value := r.values[p.edit]
	if p.members == nil && p.positions == nil && p.each == nil {
		return value, nil
	}
	if trimmed, known := r.trimmed[p]; known {
		return trimmed, nil
	}
	inner := rewrite{text: value, limit: len(value)}
	if err := inner.document(p); err != nil {
		return "", err
	}
	if inner.out != nil {
		value = Value(inner.out)
	}
	if r.trimmed == nil {
		r.trimmed = map[*place]Value{}
	}
	r.trimmed[p] = value
	return value, nil
}
