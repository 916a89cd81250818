package content

import (
	"bytes"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Mark is the byte-order mark that a text begins with. A nil Mark is none.
type Mark struct {
	bytes    []byte
	encoding encoding.Encoding
}

var marks = []*Mark{
	{[]byte("\xef\xbb\xbf"), encoding.Nop},
	{[]byte("\xff\xfe"), unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
	{[]byte("\xfe\xff"), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
}

// Decode returns the UTF-8 text after a byte-order mark, or data itself if it has none.
func Decode(data []byte) ([]byte, *Mark, error) {
	for _, mark := range marks {
		if bytes.HasPrefix(data, mark.bytes) {
			text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
			return text, mark, err
		}
	}
	return data, nil, nil
}

// Encode undoes Decode.
func (m *Mark) Encode(text []byte) ([]byte, error) {
	if m == nil {
		return text, nil
	}
	data, _, err := transform.Append(m.encoding.NewEncoder(), bytes.Clone(m.bytes), text)
	return data, err
}
