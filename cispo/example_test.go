package cispo_test

import (
	"fmt"
	"log"
	"math/rand/v2"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/ops"
)

const (
	vocab, width         = 1000, 16
	questions, groupSize = 16, 8
	rows                 = questions * groupSize
)

// choices are the token ids of the answers A to D.
var choices = []int{65, 66, 67, 68}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// input adds a node that shares data's memory, so that filling data sets the node.
func input[T ops.Number](g *gorgonia.ExprGraph, name string, data []T, shape ...int) *ops.Node {
	return gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)),
		gorgonia.WithName(name))
}

// ask fills features with new questions, each repeated for its group, and returns the answers.
func ask(r *rand.Rand, features []float32) (answers []int) {
	for first := 0; first < rows; first += groupSize {
		question, answer := features[first*width:][:width], r.IntN(len(choices))
		for j := range question {
			question[j] = float32(r.NormFloat64() / 5)
		}
		question[answer]++
		for row := first; row < first+groupSize; row++ {
			copy(features[row*width:], question)
			answers = append(answers, choices[answer])
		}
	}
	return answers
}

// train returns the mean reward of the last rollout, on questions it has not seen.
func train(loss func(ops.Head, *ops.Node, grpo.Batch, ops.Option) (*grpo.Result, error)) (reward float64) {
	weights, features := make([]float32, vocab*width), make([]float32, rows*width)
	policy := func(g *gorgonia.ExprGraph) (ops.Head, *ops.Node, ops.Option) {
		return ops.Head{Weight: input(g, "weight", weights, vocab, width)}, input(g, "features", features, rows, width),
			ops.WithCandidates(input(g, "choices", choices, len(choices)))
	}

	sampling, seeds := gorgonia.NewGraph(), make([]int, rows)
	head, hidden, among := policy(sampling)
	sampled := must(ops.Sample(head, hidden, input(sampling, "seeds", seeds, rows), among))
	sampler := gorgonia.NewTapeMachine(sampling)

	training := gorgonia.NewGraph()
	picked, advantages, old := make([]int, rows), make([]float64, rows), make([]float64, rows)
	head, hidden, among = policy(training)
	result := must(loss(head, hidden, grpo.Batch{
		Targets:     input(training, "picked", picked, rows),
		Advantages:  input(training, "advantages", advantages, rows),
		OldLogProbs: input(training, "old", old, rows),
	}, among))
	must(gorgonia.Grad(result.Loss, head.Weight))
	trainer, solver := gorgonia.NewTapeMachine(training), gorgonia.NewAdamSolver(gorgonia.WithLearnRate(0.05))

	r := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		answers := ask(r, features)
		for row := range seeds {
			seeds[row] = r.Int()
		}
		check(ops.Run(sampler))
		copy(picked, must(ops.Values[int](sampled.IDs)))
		copy(old, must(ops.Values[float64](sampled.LogProb)))

		rewards := make([]float64, rows)
		reward = 0
		for row := range rewards {
			if picked[row] == answers[row] {
				rewards[row], reward = 1, reward+1.0/rows
			}
		}
		copy(advantages, must(grpo.Advantages(rewards, groupSize)))
		for range 2 {
			check(ops.Run(trainer))
			check(solver.Step(gorgonia.NodesToValueGrads(gorgonia.Nodes{head.Weight})))
		}
	}
	return reward
}

// A policy learns to answer multiple-choice questions. Only the four rows of the
// head that stand for an answer are ever multiplied.
func Example_multipleChoice() {
	withGRPO := train(func(head ops.Head, hidden *ops.Node, batch grpo.Batch, among ops.Option) (*grpo.Result, error) {
		return grpo.Loss(head, hidden, batch, grpo.Default(), among)
	})
	withCISPO := train(func(head ops.Head, hidden *ops.Node, batch grpo.Batch, among ops.Option) (*grpo.Result, error) {
		return cispo.Loss(head, hidden, batch, cispo.Default(), among)
	})
	fmt.Println("GRPO reaches 0.9:", withGRPO >= 0.9)
	fmt.Println("CISPO reaches 0.9:", withCISPO >= 0.9)
	// Output:
	// GRPO reaches 0.9: true
	// CISPO reaches 0.9: true
}
