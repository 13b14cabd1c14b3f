package layer_test

import (
	"fmt"
	"log"

	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// A model with one block of attention, whose head is its embedding.
func Example() {
	const vocab, width, heads = 100, 32, 4
	model, err := nn.Build(layer.Func(func(b *layer.Builder) layer.Output {
		table := b.Param("embedding", vocab, width)
		x := b.Embed(table)
		qkv := b.Split(b.Linear("qkv", b.RMSNorm("norm", x, 1e-6), 3*width), width, width, width)
		x = b.Add(x, b.Linear("out", b.Attention(qkv[0], qkv[1], qkv[2], heads), width, layer.Bias))
		return layer.Output{Hidden: x, Head: table, Context: 64}
	}), ops.Device{}, 1)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(model.Names())
	// Output: [embedding qkv.weight out.weight norm.weight out.bias]
}

func ExampleCheckGradient() {
	cube := layer.Op{
		Name: "cube",
		Forward: func(y []float32, x [][]float32) {
			for i, v := range x[0] {
				y[i] = v * v * v
			}
		},
		Backward: func(dx [][]float32, dy []float32, x [][]float32) {
			for i, v := range x[0] {
				dx[0][i] = 3 * v * v * dy[i]
			}
		},
		CUDA: `
			__device__ void forward(Row y, const Row* x) {
				for (int i = threadIdx.x; i < y.width; i += blockDim.x) y[i] = x[0][i] * x[0][i] * x[0][i];
			}
			__device__ void backward(const Row* dx, Row dy, const Row* x) {
				for (int i = threadIdx.x; i < dy.width; i += blockDim.x) dx[0][i] = 3 * x[0][i] * x[0][i] * dy[i];
			}`,
	}
	fmt.Println(layer.CheckGradient(cube, ops.Device{}, 16))
	// Output: <nil>
}
