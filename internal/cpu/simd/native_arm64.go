//go:build !purego

package simd

// Every arm64 processor that Go runs on has NEON.
func native() []Variant { return []Variant{neon()} }

func nativeBF16() []Variant { return nil }
