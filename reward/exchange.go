package reward

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// request is a line for a program, which waits for its answer.
type request struct {
	line    []byte
	idField string // the field that an answer may echo
	id      string // its value, as idOf gives it
	answer  chan string
}

// object is a JSON object whose values stay as they were written.
type object map[string]json.RawMessage

func newRequest(fields object, idField string) *request {
	return &request{append(encode(fields), '\n'), idField, idOf(fields[idField]), make(chan string, 1)}
}

// idOf is the same for a value however a program writes it again: 1.0 as 1 or "1", or é as \u00e9.
func idOf(raw json.RawMessage) string {
	var value any
	isInteger := len(bytes.Trim(raw, "-0123456789")) == 0 // which a float64 may round
	if isInteger || json.Unmarshal(raw, &value) != nil {
		return string(raw)
	}
	if text, ok := value.(string); ok {
		return text
	}
	return string(encode(value))
}

// encode is for values that always have an encoding.
func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}

// exchange pairs a program's answers with its requests.
type exchange struct {
	*process
	timeout time.Duration

	waiting []*request // oldest first
	unsent  []byte
}

// serve runs until the program fails or ctx is done, and returns the cause. It never blocks
// on the program's input, or both sides could wait on a full pipe.
func (e *exchange) serve(ctx context.Context, requests <-chan *request) error {
	var late, drained <-chan time.Time
	exited := e.exited
	for {
		var input chan<- []byte
		if len(e.unsent) > 0 {
			input = e.input
		}
		switch {
		case len(e.waiting) == 0 || drained != nil:
			late = nil
		case late == nil:
			late = time.After(e.timeout)
		}

		select {
		case r := <-requests:
			e.waiting = append(e.waiting, r)
			e.unsent = append(e.unsent, r.line...)
		case input <- e.unsent:
			e.unsent = nil
		case line, open := <-e.lines:
			if !open {
				return e.whySilent()
			}
			if err := e.deliver(line); err != nil {
				return err
			}
			late = nil
		case <-late:
			return fmt.Errorf("it gave no answer within %v: it must flush each line, "+
				"and a slow one needs a longer timeout", e.timeout)
		case <-exited: // a child of its own may keep its output open
			exited = nil
			drained = time.After(drainTime)
		case <-drained:
			return e.exitError()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// deliver gives a line to the request whose id it echoes, or else to the oldest.
func (e *exchange) deliver(line string) error {
	if len(e.waiting) == 0 {
		return unaskedError(line)
	}
	var answer object
	if json.Unmarshal([]byte(line), &answer) != nil {
		return fmt.Errorf("it wrote %.200q, want a JSON object on one line, and anything else on standard error", line)
	}
	at := 0
	idField := e.waiting[0].idField
	if echo, ok := answer[idField]; ok {
		id := idOf(echo)
		at = slices.IndexFunc(e.waiting, func(r *request) bool { return r.id == id })
		if at < 0 {
			return fmt.Errorf("it answered for the %s %.80s, which is unknown or has been answered", idField, echo)
		}
	}
	e.waiting[at].answer <- line
	e.waiting = slices.Delete(e.waiting, at, at+1)
	return nil
}

var errUnasked = errors.New("want one line for each request, and anything else on standard error")

func unaskedError(line string) error {
	return fmt.Errorf("it wrote %.80q unasked: %w", line, errUnasked)
}
