//go:build purego || !(amd64 || arm64)

package simd

func native() []Variant { return nil }

func nativeNarrow() []Variant { return nil }
