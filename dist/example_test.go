package dist_test

import (
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/ops"
)

// Each rank holds its own rows of the head. Under mpirun, the group would come
// from mpi.Open.
func ExampleWithShard() {
	const vocab, width = 1000, 8
	group := dist.Alone()
	shard, rows, err := dist.EvenShard(group, vocab) // this rank's weight is [rows,H]
	if err != nil {
		log.Fatal(err)
	}
	g := gorgonia.NewGraph()
	weight := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithShape(rows, width), gorgonia.WithName("weight"),
		gorgonia.WithInit(gorgonia.Zeroes()))
	hidden := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithShape(2, width), gorgonia.WithName("hidden"),
		gorgonia.WithInit(gorgonia.Ones()))
	targets := gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking([]int{3, 999})), gorgonia.WithName("targets"))

	loss := gorgonia.Must(ops.CrossEntropy(ops.Head{Weight: weight}, hidden, targets, dist.WithShard(shard)))
	if err := ops.Run(gorgonia.NewTapeMachine(g)); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.3f\n", loss.Value())
	// Output: 6.908
}

// Each rank has sequences of its own, and all take the same step.
func ExampleSumGradients() {
	group, cfg := dist.Alone(), grpo.Default()
	const sequences, tokens = 2, 4 // on this rank
	g := gorgonia.NewGraph()
	weight := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithShape(10, 8), gorgonia.WithName("weight"),
		gorgonia.WithInit(gorgonia.Zeroes()))
	hidden := gorgonia.NewTensor(g, tensor.Float32, 3, gorgonia.WithShape(2, 2, 8), gorgonia.WithName("hidden"),
		gorgonia.WithInit(gorgonia.Ones()))
	batch := grpo.Batch{
		Targets: gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]int{1, 2, 3, 4})),
			gorgonia.WithName("targets")),
		Advantages: gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking([]float32{1, -1})),
			gorgonia.WithName("advantages")),
	}

	normalizer, err := dist.Normalizer(group, cfg, sequences, tokens)
	if err != nil {
		log.Fatal(err)
	}
	batch.Normalizer = gorgonia.NodeFromAny(g, normalizer, gorgonia.WithName("normalizer"))
	result, err := grpo.Loss(ops.Head{Weight: weight}, hidden, batch, cfg)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := gorgonia.Grad(result.Loss, weight); err != nil {
		log.Fatal(err)
	}
	if err := ops.Run(gorgonia.NewTapeMachine(g)); err != nil {
		log.Fatal(err)
	}
	if err := dist.SumGradients(group, weight); err != nil {
		log.Fatal(err)
	}
	metrics, err := dist.MergeMetrics(group, result.Metrics())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d tokens, entropy %.3f\n", metrics.Tokens, metrics.Entropy())
	// Output: 4 tokens, entropy 2.303
}
