//go:build !purego && !linux

package simd

// permitAMX keeps AMX to Linux, the one system on which it has been tested.
func permitAMX() bool { return false }
