//go:build !linux && !darwin

package hostmem

// Limit returns Unknown.
func Limit() int64 { return Unknown }
