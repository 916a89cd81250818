package rawjson

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// StepKind says how a Step picks among what an object or an array holds.
type StepKind uint8

// The kinds of step.
const (
	ByName     StepKind = iota // every member of an object that has the name
	ByPosition                 // one element of an array, counting from 0
	Each                       // every element of an array
)

// Step is one part of a path into a document.
type Step struct {
	Kind     StepKind
	Name     string
	Position int
}

// Action is what an Edit does at the end of its path.
type Action uint8

// The actions.
const (
	Remove Action = iota + 1
	Set
)

// Edit is one change to a document. Its path is not empty.
type Edit struct {
	Path   []Step
	Action Action
}

// Editor makes a fixed list of edits in one pass over a document. It is safe for concurrent use.
type Editor struct {
	root *place
	// namesSize is what the names of all the paths that are set take up in a document.
	namesSize int
}

// place is a node in the tree of the edits' paths.
type place struct {
	// action is zero for a place that only leads to others. Beneath a Set there are only removals, which apply to the new value.
	action Action
	// edit is the index of the edit that has the action, or else of the first that passes through.
	edit int

	// members are in the order of the edits, and memberIndex finds one by its name.
	members     []member
	memberIndex map[string]int
	// positions are in ascending order. Each includes the edits of each, which is for all other elements.
	positions []position
	each      *place

	// creates is true if a Set is at or beneath this place by names alone, so that the place is created where it is missing.
	creates bool
	// needsElement is true if a Set beneath this place is reached by names and then a position, so that the place must not be missing.
	needsElement bool
}

type member struct {
	name string
	// label is the name in JSON, with its colon.
	label string
	*place
}

type position struct {
	index int
	// setBy is the index of an edit that sets this element or something in it, and so needs it to exist. It is -1 if there is none.
	setBy int
	*place
}

// maxPlaces bounds the tree, in which a path through every element is repeated beneath each position that another path names.
const maxPlaces = 1 << 16

// NewEditor takes edits of which no two conflict, as Conflict tells.
func NewEditor(edits []Edit) (*Editor, error) {
	editor := &Editor{}
	all := make([]int, len(edits))
	for i, edit := range edits {
		all[i] = i
		if edit.Action == Set {
			for _, step := range edit.Path {
				editor.namesSize += len(step.Name) + len(`,"":{}`)
			}
		}
	}
	tree := treeBuilder{edits: edits}
	editor.root = tree.build(all, 0)
	if tree.places > maxPlaces {
		return nil, errors.New("too many paths mix [] with positions in the same lists")
	}
	return editor, nil
}

// Conflict reports whether two edits cannot both apply: one sets a value at or beneath the other's path, or one needs
// an object where the other needs an array. A removal beneath a Set is no conflict, and applies to the new value.
func Conflict(a, b Edit) bool {
	for i := range min(len(a.Path), len(b.Path)) {
		switch x, y := a.Path[i], b.Path[i]; {
		case (x.Kind == ByName) != (y.Kind == ByName):
			return true
		case x.Kind == y.Kind && x != y:
			return false
		}
	}
	return a.Action == Set && len(a.Path) >= len(b.Path) || b.Action == Set && len(b.Path) >= len(a.Path)
}

// effect is the most that an edit can do to a part of a document.
type effect uint8

const (
	removes effect = iota
	replaces
	creates
)

// effectBeneath looks at the path after depth steps. A Set creates what is missing only along names.
func (e Edit) effectBeneath(depth int) effect {
	switch {
	case e.Action == Remove:
		return removes
	case slices.ContainsFunc(e.Path[depth:], func(s Step) bool { return s.Kind != ByName }):
		return replaces
	}
	return creates
}

type treeBuilder struct {
	edits  []Edit
	places int
}

// build makes the place that the edits with these indexes reach after depth steps.
func (t *treeBuilder) build(indexes []int, depth int) *place {
	p := &place{edit: indexes[0]}
	t.places++
	var steps []Step
	through := map[Step][]int{}
	// New members are added in the order of the edits that create them, so those edits go first.
	slices.SortFunc(indexes, func(a, b int) int {
		return cmp.Or(cmp.Compare(t.edits[b].effectBeneath(depth), t.edits[a].effectBeneath(depth)), a-b)
	})
	for _, i := range indexes {
		edit := t.edits[i]
		if len(edit.Path) == depth {
			p.action, p.edit, p.creates = edit.Action, i, edit.Action == Set
			continue
		}
		step := edit.Path[depth]
		if through[step] == nil {
			steps = append(steps, step)
		}
		through[step] = append(through[step], i)
	}
	for _, step := range steps {
		if p.action == Remove || t.places > maxPlaces {
			break
		}
		switch step.Kind {
		case ByName:
			p.addMember(step.Name, t.build(through[step], depth+1))
		case ByPosition:
			child := t.build(slices.Concat(through[step], through[Step{Kind: Each}]), depth+1)
			setBy := t.firstSet(through[step])
			p.positions = append(p.positions, position{step.Position, setBy, child})
			p.needsElement = p.needsElement || setBy >= 0
		case Each:
			p.each = t.build(through[step], depth+1)
		}
	}
	slices.SortFunc(p.positions, func(a, b position) int { return a.index - b.index })
	return p
}

func (t *treeBuilder) firstSet(indexes []int) int {
	for _, i := range indexes {
		if t.edits[i].Action == Set {
			return i
		}
	}
	return -1
}

func (p *place) addMember(name string, child *place) {
	if p.memberIndex == nil {
		p.memberIndex = map[string]int{}
	}
	p.memberIndex[name] = len(p.members)
	p.members = append(p.members, member{name, quoteName(name) + ":", child})
	p.creates = p.creates || child.creates
	p.needsElement = p.needsElement || child.needsElement
}

// quoteName writes a member's name as a JSON string.
func quoteName(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // Any string can be encoded.
	return strings.TrimSpace(quoted.String())
}

// checkKind refuses a value that a path through p cannot enter. Any path can enter null.
func (p *place) checkKind(kind Kind) error {
	switch {
	case kind == Null:
		return nil
	case kind != Object && p.members != nil:
		return wrongKind(p.members[0].edit, kind, Object)
	case kind != Array && p.each != nil:
		return wrongKind(p.each.edit, kind, Array)
	case kind != Array && p.positions != nil:
		return wrongKind(p.positions[0].edit, kind, Array)
	}
	return nil
}

// checkMissing refuses a null or missing value at p if an edit sets an element beneath it. Arrays are never created.
func (p *place) checkMissing() error {
	if !p.needsElement {
		return nil
	}
	for _, m := range p.members {
		if err := m.checkMissing(); err != nil {
			return within(Step{Name: m.name}, err)
		}
	}
	return checkUnreached(p.positions)
}

// checkUnreached takes the positions that are past the end of an array.
func checkUnreached(positions []position) error {
	for _, at := range positions {
		if at.setBy >= 0 {
			return &PathError{Edit: at.setBy, Problem: "has no element " + strconv.Itoa(at.index)}
		}
	}
	return nil
}

// PathError says that a document does not have the shape that an edit's path needs. It holds no value from the document.
type PathError struct {
	// Edit is the index of the edit.
	Edit int
	// At leads to the value that is in the way.
	At []Step
	// Problem completes a sentence about that value.
	Problem string
}

func (e *PathError) Error() string { return "a value " + e.Problem }

// kindNames are the words that users know from expressions.
var kindNames = [...]string{Null: "null", True: "a boolean", False: "a boolean", Number: "a number", String: "a text", Array: "a list", Object: "an object"}

func wrongKind(edit int, found, wanted Kind) *PathError {
	return &PathError{Edit: edit, Problem: fmt.Sprintf("is %s, not %s", kindNames[found], kindNames[wanted])}
}

// within notes that an error came from beneath a step.
func within(step Step, err error) error {
	if path, ok := errors.AsType[*PathError](err); ok {
		path.At = slices.Insert(path.At, 0, step)
	}
	return err
}
