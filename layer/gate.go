package layer

import "fmt"

// Gate cuts x into as many groups of columns as gates has elements, and multiplies each group
// by its element: a gate for each head, or with a width of 1, a scalar for the whole row.
func (b *Builder) Gate(x, gates Value) Value { return b.Apply(gateOp, x, gates) }

var gateOp = Op{
	Name: "Gate",
	Width: func(widths []int) (int, error) {
		if widths[0]%widths[1] != 0 {
			return 0, fmt.Errorf("%d gates do not divide its input of width %d", widths[1], widths[0])
		}
		return widths[0], nil
	},
	Forward: func(y []float32, x [][]float32) {
		size := len(y) / len(x[1])
		for g, gate := range x[1] {
			for i := g * size; i < (g+1)*size; i++ {
				y[i] = x[0][i] * gate
			}
		}
	},
	Backward: func(dx [][]float32, dy []float32, x [][]float32) {
		size := len(dy) / len(x[1])
		for g, gate := range x[1] {
			for i := g * size; i < (g+1)*size; i++ {
				dx[0][i] = dy[i] * gate
				dx[1][g] += dy[i] * x[0][i]
			}
		}
	},
	// In the backward pass, a warp takes a group.
	CUDA: `
__device__ void forward(Row y, const Row* x) {
    const int size = y.width / x[1].width;
    for (int i = threadIdx.x; i < y.width; i += blockDim.x) y[i] = x[0][i] * x[1][i / size];
}
__device__ void backward(const Row* dx, Row dy, const Row* x) {
    const int size = dy.width / x[1].width, lane = threadIdx.x % 32;
    for (int g = threadIdx.x / 32; g < x[1].width; g += blockDim.x / 32) {
        float sum = 0;
        for (int i = g * size + lane; i < (g + 1) * size; i += 32) {
            dx[0][i] = dy[i] * x[1][g];
            sum += dy[i] * x[0][i];
        }
        for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(0xffffffff, sum, step);
        if (lane == 0) dx[1][g] = sum;
    }
}`,
}
