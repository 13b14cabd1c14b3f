package dist_test

import (
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/ops"
)

// Each rank holds its own rows of the head. Under mpirun, the group would come
// from mpi.Open.
func ExampleWithShard() {
	const vocab, width = 1000, 8
	shard, rows, err := dist.EvenShard(dist.Alone(), vocab)
	if err != nil {
		log.Fatal(err)
	}
	g := gorgonia.NewGraph()
	weight := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithShape(rows, width), gorgonia.WithName("weight"), gorgonia.WithInit(gorgonia.Zeroes()))
	hidden := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithShape(2, width), gorgonia.WithName("hidden"), gorgonia.WithInit(gorgonia.Ones()))
	targets := gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking([]int{3, 999})), gorgonia.WithName("targets"))

	loss := gorgonia.Must(ops.CrossEntropy(ops.Head{Weight: weight}, hidden, targets, dist.WithShard(shard)))
	if err := ops.Run(gorgonia.NewTapeMachine(g)); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.3f\n", loss.Value())
	// Output: 6.908
}
