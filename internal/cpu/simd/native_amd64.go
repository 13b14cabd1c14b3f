//go:build !purego

package simd

import "golang.org/x/sys/cpu"

func native() (variants []Variant) {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	if cpu.X86.HasAVX512F {
		variants = append(variants, avx512())
	}
	return append(variants, avx2())
}
