// Owngraph puts the fused cross-entropy into a plain Gorgonia graph.
package main

import (
	"fmt"
	"log"

	"github.com/logitless/logitless/ops"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

func main() {
	g := G.NewGraph()
	weight := G.NewMatrix(g, G.Float32, G.WithShape(50257, 64), G.WithName("weight"), G.WithInit(G.Zeroes()))
	hidden := G.NewMatrix(g, G.Float32, G.WithShape(3, 64), G.WithName("hidden"), G.WithInit(G.Ones()))
	targets := G.NodeFromAny(g, tensor.New(tensor.WithBacking([]int{464, 3290, 13})), G.WithName("targets"))

	loss := G.Must(ops.CrossEntropy(ops.Head{Weight: weight}, hidden, targets))
	if _, err := G.Grad(loss, weight, hidden); err != nil {
		log.Fatal(err)
	}
	if err := ops.Run(G.NewTapeMachine(g)); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("loss %.3f\n", loss.Value()) // loss 10.825
}
