//go:build !purego

package simd

// Every arm64 processor that Go runs on has NEON.
func native() []Variant { return []Variant{neon()} }

func nativeNarrow() []Variant { return nil }
