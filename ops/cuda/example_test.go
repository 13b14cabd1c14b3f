package cuda_test

import (
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/ops/cuda"
)

// The weight is uploaded once and stays on the GPU. The hidden states are on the
// host here, so each run copies them up.
func ExampleOpen() {
	gpu, err := cuda.Open(cuda.Config{Precision: cuda.BFloat16})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = gpu.Close() }()

	weight, err := gpu.Upload(tensor.New(tensor.WithShape(3, 2), tensor.WithBacking([]float32{1, 0, 0, 1, -1, 1})))
	if err != nil {
		log.Fatal(err)
	}
	g := gorgonia.NewGraph()
	head := ops.Head{Weight: gorgonia.NodeFromAny(g, weight, gorgonia.WithName("weight"))}
	hidden := gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(1, 2), tensor.WithBacking([]float32{1, 0})),
		gorgonia.WithName("hidden"))
	targets := gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(1), tensor.WithBacking([]int{0})),
		gorgonia.WithName("targets"))

	loss := gorgonia.Must(ops.CrossEntropy(head, hidden, targets, ops.WithDevice(gpu)))
	if err := ops.Run(gorgonia.NewTapeMachine(g)); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.3f on %v\n", loss.Value(), gpu)
}
