package modelconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
)

// reader takes keys out of an object, and remembers the first failure.
type reader struct {
	rest checkpoint.Object
	err  error
}

func newReader(object checkpoint.Object) *reader { return &reader{rest: maps.Clone(object)} }

func (r *reader) failf(format string, args ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf(format, args...))
}

func (r *reader) refuse(key string, raw json.RawMessage, why string) {
	r.failf("%s is %.80s, which is not supported: %s", key, canonical(raw), why)
}

// take moves a key's value to dst, and reports whether there was one. null counts as none.
func take[T any](r *reader, key string, dst *T) bool {
	raw, ok := r.rest[key]
	delete(r.rest, key)
	if !ok || string(raw) == "null" {
		return false
	}
	if err := json.Unmarshal(raw, dst); err != nil {
		r.failf("%s is %.60s: %w", key, raw, err)
	}
	return true
}

// only takes a key that may have none but the given values, which are JSON.
func (r *reader) only(key string, allowed ...string) {
	var raw json.RawMessage
	if take(r, key, &raw) && !slices.Contains(allowed, canonical(raw)) {
		r.refuse(key, raw, "want "+strings.Join(allowed, " or "))
	}
}

// size takes a count. A fallback of 0 means that the key is required.
func (r *reader) size(key string, fallback, limit int) int {
	size := fallback
	if !take(r, key, &size) && fallback == 0 {
		r.failf("%s is missing", key)
	} else if size < 1 || size > limit {
		r.failf("%s is %d, want 1 to %d", key, size, limit)
	}
	return min(max(size, 1), limit)
}

// positive takes a number. A fallback of 0 means that the key is required.
func (r *reader) positive(key string, fallback float64) float64 {
	x := fallback
	if !take(r, key, &x) && fallback == 0 {
		r.failf("%s is missing", key)
	} else if x > math.MaxFloat32 || float32(x) <= 0 {
		r.failf("%s is %v, want a positive number that float32 holds", key, x)
	}
	return x
}

func (r *reader) flag(key string, fallback bool) bool {
	take(r, key, &fallback)
	return fallback
}

// tokens takes one id or a list of them.
func (r *reader) tokens(key string) (ids []int) {
	if bytes.HasPrefix(r.rest[key], []byte("[")) {
		take(r, key, &ids)
	} else if id := 0; take(r, key, &id) {
		ids = []int{id}
	}
	return ids
}

// preset gives a key that is absent, but not one that is null, a value.
func (r *reader) preset(key, value string) {
	if r.rest[key] == nil {
		r.rest[key] = json.RawMessage(value)
	}
}

// finish refuses each key that is left, unless it is harmless or switched off.
func (r *reader) finish(harmless func(key string) bool) error {
	for _, key := range slices.Sorted(maps.Keys(r.rest)) {
		if raw := r.rest[key]; !harmless(key) && !isOff(raw) {
			r.refuse(key, raw, "remove the key if it does not change what the model computes")
		}
	}
	return r.err
}

func isOff(raw json.RawMessage) bool {
	return raw == nil || slices.Contains([]string{"null", "false", "{}", "[]"}, canonical(raw))
}

// canonical spells equal values alike, as 0.0 and 0.
func canonical(raw json.RawMessage) string {
	var value any
	if json.Unmarshal(raw, &value) != nil {
		return string(raw)
	}
	text, _ := json.Marshal(value) // it has just been decoded
	return string(text)
}
