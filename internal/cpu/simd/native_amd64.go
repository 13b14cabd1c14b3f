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

func nativeBF16() (variants []Variant) {
	if !cpu.X86.HasAVX512F {
		return nil
	}
	if cpu.X86.HasAMXTile && cpu.X86.HasAMXBF16 && permitAMX() {
		variants = append(variants, withBF16(avx512(), "amx", amx()))
	}
	if cpu.X86.HasAVX512BF16 {
		variants = append(variants, withBF16(avx512(), "avx512bf16", pairDots()))
	}
	return variants
}
