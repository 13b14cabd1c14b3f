package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// Keys takes keys out of a config, or collects them for one, and remembers the first failure.
// It is the inside of a models.Keys.
type Keys struct {
	Rest     Object   // what has not been taken
	Harmless []string // may be left in Rest
	Written  Object   // nil when reading
	Err      error
}

// ReadKeys starts to read a config, which it does not change.
func ReadKeys(config Object) *Keys {
	k := &Keys{Rest: Object{}}
	maps.Copy(k.Rest, config)
	return k
}

// Failf fails the reading, unless it has failed before.
func (k *Keys) Failf(format string, args ...any) {
	k.Err = cmp.Or(k.Err, fmt.Errorf(format, args...))
}

func (k *Keys) refuse(key string, raw json.RawMessage, why string) {
	k.Failf("%s is %.80s, which is not supported: %s", key, Canonical(raw), why)
}

// Take moves a key's value to dst, and reports whether there was one. null counts as none.
func Take[T any](k *Keys, key string, dst *T) bool {
	raw, ok := k.Rest[key]
	delete(k.Rest, key)
	if !ok || string(raw) == "null" {
		return false
	}
	if err := json.Unmarshal(raw, dst); err != nil {
		k.Failf("%s is %.60s: %w", key, raw, err)
	}
	return true
}

// Only takes a key that may have none but the given values, which are JSON.
func (k *Keys) Only(key string, allowed ...string) {
	var raw json.RawMessage
	if Take(k, key, &raw) && !slices.Contains(allowed, Canonical(raw)) {
		k.refuse(key, raw, "want "+strings.Join(allowed, " or "))
	}
}

// Size takes a count. A fallback of 0 means that the key is required.
func (k *Keys) Size(key string, fallback, limit int) int {
	size := fallback
	if !Take(k, key, &size) && fallback == 0 {
		k.Failf("%s is missing", key)
	} else if size < 1 || size > limit {
		k.Failf("%s is %d, want 1 to %d", key, size, limit)
	}
	return min(max(size, 1), limit)
}

// Positive takes a number. A fallback of 0 means that the key is required.
func (k *Keys) Positive(key string, fallback float64) float64 {
	x := fallback
	if !Take(k, key, &x) && fallback == 0 {
		k.Failf("%s is missing", key)
	} else if x > math.MaxFloat32 || float32(x) <= 0 {
		k.Failf("%s is %v, want a positive number that float32 holds", key, x)
	}
	return x
}

// Flag takes a boolean.
func (k *Keys) Flag(key string, fallback bool) bool {
	Take(k, key, &fallback)
	return fallback
}

// Tokens takes one id or a list of them.
func (k *Keys) Tokens(key string) (ids []int) {
	if bytes.HasPrefix(k.Rest[key], []byte("[")) {
		Take(k, key, &ids)
		return ids
	}
	var id int
	if Take(k, key, &id) {
		return []int{id}
	}
	return nil
}

// Finish refuses each key that is left, unless it is harmless or switched off.
func (k *Keys) Finish() error {
	for _, key := range slices.Sorted(maps.Keys(k.Rest)) {
		if raw := k.Rest[key]; !slices.Contains(k.Harmless, key) && !IsOff(raw) {
			k.refuse(key, raw, "remove the key if it does not change what the model computes")
		}
	}
	return k.Err
}

// IsOff reports whether a value is absent, null, false or empty.
func IsOff(raw json.RawMessage) bool {
	return raw == nil || slices.Contains([]string{"null", "false", "{}", "[]"}, Canonical(raw))
}

// Canonical spells equal values alike, as 0.0 and 0.
func Canonical(raw json.RawMessage) string {
	var value any
	if json.Unmarshal(raw, &value) != nil {
		return string(raw)
	}
	text, _ := json.Marshal(value) // it has just been decoded
	return string(text)
}
