package simd

func native() []Variant { return nil }
