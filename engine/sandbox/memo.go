package sandbox

import "wasmrouter/engine/pipeline"

const (
	memoEntries = 64
	memoAnswer  = 256
)

// memo holds an instance's first short verdicts by their frames, since most
// guests give the same few again and again.
type memo map[string]pipeline.Verdict

func (m memo) decode(answer []byte) (pipeline.Verdict, error) {
	if v, ok := m[string(answer)]; ok {
		return v, nil
	}
	frame := string(answer)
	v, err := decodeVerdict(frame)
	if err == nil && len(frame) <= memoAnswer && len(m) < memoEntries {
		m[frame] = v
	}
	return v, err
}
