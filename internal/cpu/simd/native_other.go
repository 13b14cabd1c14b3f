//go:build purego || !(amd64 || arm64)

package simd

func native() []Variant { return nil }

func nativeBF16() []Variant { return nil }
