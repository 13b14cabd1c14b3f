package kernel

import "math"

// logTable has, for 256 equal parts of [1, 2), the inverse and the logarithm of the lower end.
var logTable = func() (table [256]struct{ inverse, log float64 }) {
	for i := range table {
		table[i].inverse = 1 / (1 + float64(i)/256)
		table[i].log = -math.Log(table[i].inverse)
	}
	return table
}()

// Log is math.Log to within 1e-15·max(1, |ln x|), but quicker, since it has no
// division. The host takes one for each row while a GPU waits, and one for each
// logit in a mixed Distill on the CPU. Every log-probability goes through this
// function and none through math.Log, so that all passes give the same bits.
func Log(x float64) float64 {
	bits := math.Float64bits(x)
	exponent := bits >> 52
	if exponent-1 >= 0x7fe { // not positive, finite and normal
		return math.Log(x)
	}
	part := &logTable[bits>>44&255]
	r := math.Float64frombits(bits&(1<<52-1)|1023<<52)*part.inverse - 1
	r2 := r * r
	series := r + r2*((-1.0/2+r*(1.0/3))+r2*((-1.0/4+r*(1.0/5))-r2*(1.0/6)))
	return float64(int(exponent)-1023)*math.Ln2 + part.log + series
}
