package program

import (
	"github.com/logitless/logitless/internal/params"
)

// Parts returns, for the weight of each linear layer whose output is split, as into q, k and v,
// the widths of the parts. A convolution or an activation may come between, since each keeps the columns apart.
func (p *Program) Parts() map[*params.Tensor][]int {
	parts := map[*params.Tensor][]int{}
	weightOf := map[*Value]*params.Tensor{}
	for _, ins := range p.code {
		switch op := ins.op.(type) {
		case linear:
			weightOf[ins.out[0]] = op.weights[0]
		case convolution:
			weightOf[ins.out[0]] = weightOf[ins.in[0]]
		case elementwise:
			if ins.in[1] == nil {
				weightOf[ins.out[0]] = weightOf[ins.in[0]]
			}
		case split:
			if weight := weightOf[ins.in[0]]; weight != nil && parts[weight] == nil {
				for _, part := range ins.out {
					parts[weight] = append(parts[weight], part.Width)
				}
			}
		}
	}
	return parts
}
