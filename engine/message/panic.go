package message

import (
	"fmt"
	"runtime/debug"
)

// CatchPanic runs work on one message, and returns a panic in it as that message's failure.
// Otherwise the message would come back and end the process at every start.
func CatchPanic(work func()) (failure *Failure) {
	defer func() {
		if cause := recover(); cause != nil {
			failure = NewFailure(InternalError, fmt.Sprintf("the router panicked on this message: %v\n%s", cause, debug.Stack()))
		}
	}()
	work()
	return nil
}

// Undecoded is what is parked after a panic in reading a message: its body, and its headers as one text.
func Undecoded(subject, headers string, body []byte) *Message {
	return &Message{Subject: subject, Headers: Headers{{Name: OriginalPrefix + "Headers", Value: Text(headers)}}, Body: body}
}
