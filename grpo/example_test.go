package grpo_test

import (
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/ops"
)

// chiSquared is a new objective: the importance-weighted advantage, with a
// penalty on (r − 1)² in place of a clip.
type chiSquared struct{ penalty float64 }

func (c chiSquared) Term(t grpo.Token) grpo.Term {
	r, a := t.Ratio, t.Advantage
	return grpo.Term{
		Loss:      -a*r + c.penalty*(r-1)*(r-1),
		DLogRatio: r * (-a + 2*c.penalty*(r-1)),
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// An objective of your own runs on the same fused path as the built-in ones.
func ExampleObjective() {
	cfg := grpo.Config{Objective: chiSquared{penalty: 0.5}}
	check(grpo.CheckObjective(cfg.Objective))

	g := gorgonia.NewGraph()
	batch, err := grpo.NewFeed(g, grpo.Layout{Sequences: 2, Positions: 2, OldLogProbs: true})
	check(err)
	// A model would compute the hidden states from batch.Inputs.
	hidden := gorgonia.NewTensor(g, tensor.Float32, 3, gorgonia.WithShape(2, 2, 8), gorgonia.WithName("hidden"),
		gorgonia.WithInit(gorgonia.Ones()))
	weight := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithShape(4, 8), gorgonia.WithName("weight"),
		gorgonia.WithInit(gorgonia.Zeroes()))
	result, err := grpo.Loss(ops.Head{Weight: weight}, hidden, batch.Batch, cfg)
	check(err)
	_, err = gorgonia.Grad(result.Loss, weight)
	check(err)

	check(batch.Set([]grpo.Sequence{
		{Prompt: []int{0}, Completion: []int{1, 3}, Advantage: 1, OldLogProbs: []float64{-1.5, -1.4}},
		{Prompt: []int{0}, Completion: []int{2}, Advantage: -1, OldLogProbs: []float64{-1.3}},
	}))
	check(ops.Run(gorgonia.NewTapeMachine(g)))
	fmt.Printf("loss %.4f over %d tokens\n", result.Metrics().Loss, result.Metrics().Tokens)
	// Output: loss -0.4020 over 3 tokens
}

func ExampleAdvantages() {
	advantages, err := grpo.Advantages([]float64{1, 0, 0, 0, 1, 1, 1, 1}, 4)
	check(err)
	fmt.Printf("%.2f\n", advantages)
	// Output: [1.50 -0.50 -0.50 -0.50 0.00 0.00 0.00 0.00]
}

// Two completions of one prompt, packed into seven rows and an unused one.
func ExampleLayout() {
	prompt := []int{1, 2, 3}
	sequences := []grpo.Sequence{
		{Prompt: prompt, Completion: []int{4, 5}, Advantage: 1},
		{Prompt: prompt, Completion: []int{6, 7, 8}, Advantage: -1},
	}
	feed, err := grpo.NewFeed(gorgonia.NewGraph(), grpo.Layout{Rows: 8})
	check(err)
	check(feed.Set(sequences))
	for _, node := range []*ops.Node{feed.Inputs, feed.Targets, feed.Mask, feed.SequenceIDs, feed.Segments} {
		values, err := ops.Values[int](node)
		check(err)
		fmt.Println(values[:8])
	}
	// Output:
	// [1 2 3 4 3 6 7 0]
	// [2 3 4 5 6 7 8 0]
	// [0 0 1 1 1 1 1 0]
	// [-1 -1 0 0 1 1 1 -1]
	// [2 -1 2 0 3 0 0 -1]
}
