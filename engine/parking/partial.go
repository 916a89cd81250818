package parking

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// partialDecoder decodes only the parts of a record that some expressions read.
// Decoding a record's details whole takes several times as long as all the rest of a scan.
type partialDecoder struct {
	// names are those of expressions, which a message's JSON also uses for its members.
	names        []string
	namedHeaders []string
	// readsDeath is set for death itself, and dependsOnDeath also for what Record.updateDeath can change with it.
	readsDeath, dependsOnDeath bool
}

func newPartialDecoder(reads expr.Reads) partialDecoder {
	readsAny := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(reads.Names, name) })
	}
	return partialDecoder{
		names: reads.Names, namedHeaders: reads.Headers,
		readsDeath: readsAny("death"), dependsOnDeath: readsAny("death", "subject", "origin", "exchange"),
	}
}

// decode takes what follows the summary. The message always has its body and its content encoding.
func (p *partialDecoder) decode(s *Summary, rest []byte) (m *message.Message, death *message.Death, err error) {
	line, body, err := cutDetails(s, rest)
	if err != nil {
		return nil, nil, err
	}
	details := string(line)
	if !gjson.Valid(details) {
		return nil, nil, damaged(s.ID, errors.New("its details are not JSON"))
	}
	stored := gjson.Get(details, "message")
	if !stored.IsObject() {
		return nil, nil, damaged(s.ID, errNoMessage)
	}
	death, err = p.decodeDeath(details)
	if err == nil && death.IsOutdated() {
		whole := Record{Summary: *s}
		err = whole.decodeDetails(rest)
		return whole.Message, whole.Death, err
	}
	m = &message.Message{Body: body}
	if wanted := keepMembers(stored, p.messageMember); err == nil && wanted != "" {
		err = m.UnmarshalJSON([]byte(wanted))
	}
	if err != nil {
		return nil, nil, damaged(s.ID, err)
	}
	return m, death, nil
}

// decodeDeath returns nil if the record has none, or if it makes no difference. One that names who recorded it is not outdated.
func (p *partialDecoder) decodeDeath(details string) (death *message.Death, err error) {
	if !p.dependsOnDeath {
		return nil, nil
	}
	stored := gjson.Get(details, "death")
	if !stored.IsObject() || !p.readsDeath && stored.Get("by").Exists() {
		return nil, nil
	}
	// The error is most of a death, and encoding/json is slow on long texts.
	death = &message.Death{}
	others := keepMembers(stored, func(name string, member gjson.Result) string {
		if name == "error" {
			death.Error = member.Str
			return ""
		}
		return member.Raw
	})
	return death, json.Unmarshal([]byte(cmp.Or(others, "{}")), death)
}

// messageMember returns as much of a member of the message as is read.
func (p *partialDecoder) messageMember(name string, member gjson.Result) string {
	switch {
	case slices.Contains(p.names, name), name == "properties" && member.Get("content_encoding").Exists():
		return member.Raw
	case name == "headers":
		return keepMembers(member, p.header)
	default:
		return ""
	}
}

func (p *partialDecoder) header(name string, header gjson.Result) string {
	// A name that is stored in base64 is kept, since it is not known here.
	if slices.Contains(p.namedHeaders, name) || message.ContentEncoding.IsHeader(name) || strings.HasPrefix(name, "base64:") {
		return header.Raw
	}
	return ""
}

// keepMembers returns the object with the JSON that keep returns for each member, or "" if that is "" for all.
func keepMembers(object gjson.Result, keep func(name string, member gjson.Result) string) string {
	var kept []string
	object.ForEach(func(name, member gjson.Result) bool {
		if raw := keep(name.Str, member); raw != "" {
			kept = append(kept, name.Raw+":"+raw)
		}
		return true
	})
	if kept == nil {
		return ""
	}
	return "{" + strings.Join(kept, ",") + "}"
}
