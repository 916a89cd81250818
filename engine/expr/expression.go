package expr

import (
	"wasmrouter/engine/expr/internal/content"
	"wasmrouter/engine/expr/internal/eval"
	"wasmrouter/engine/message"
)

// Expression is a compiled expression. Its Eval method computes its value for an Input.
type Expression = eval.Expression

// Result is the value of an Expression. It is valid while the Input is.
type Result = eval.Result

// Input is one message as expressions and templates see it. It keeps the decoded,
// validated body. One goroutine uses it at a time.
type Input = eval.Input

// Compile checks and compiles an expression that may have any value.
func Compile(source string) (*Expression, error) { return eval.Compile(source) }

// NewInput prepares a message, which must not change while the Input is in use. Death is nil unless it is a dead letter.
func NewInput(m *message.Message, death *message.Death) *Input { return eval.NewInput(m, death) }

// ContentEncoding returns how a message says that its body is encoded: its content_encoding
// property, or else a Content-Encoding header, which is all that a NATS producer can set.
func ContentEncoding(m *message.Message) string { return eval.ContentEncoding(m) }

// IsCompressed reports whether a content encoding is gzip, deflate or zstd.
func IsCompressed(contentEncoding string) bool { return content.IsCompressed(contentEncoding) }

// Decompress returns body itself if the encoding is no compression. It fails above 64 MiB. An error does not quote the body.
func Decompress(contentEncoding string, body []byte) ([]byte, error) {
	return content.Decompress(contentEncoding, body)
}

// Compress returns plain itself if the encoding is no compression. It fails above 64 MiB.
func Compress(contentEncoding string, plain []byte) ([]byte, error) {
	return content.Compress(contentEncoding, plain)
}
