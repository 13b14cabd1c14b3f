package grpo

import "math"

// exp is math.Exp, to the last bit or so. It exists because every token's ratio is
// computed on the host while a GPU waits between two products. Most ratios are near
// 1, where a Taylor polynomial is exact enough and needs no reduction of the range.
func exp(x float64) float64 {
	if math.Abs(x) > 1.0/8 {
		return math.Exp(x)
	}
	x2 := x * x
	x4 := x2 * x2
	low := x2*(1.0/2+x*(1.0/6)) + x4*((1.0/24+x*(1.0/120))+x2*(1.0/720+x*(1.0/5040)))
	return 1 + (x + (low + x4*x4*(1.0/40320+x*(1.0/362880)+x2*(1.0/3628800))))
}
