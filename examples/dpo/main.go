// Dpo trains a new model by direct preference optimisation (arXiv 2305.18290). It sees
// pairs of completions of a digit, of which the one that counts on is preferred.
// The loss is written in stock Gorgonia ops on the results of ops.LinearLogProb.
package main

import (
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

const (
	digits = 10
	length = 4  // of a completion
	pairs  = 32 // in a step
	beta   = 0.2
)

// must keeps the example short. A real program would return the error.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// preferences returns completions that count on, and the same with one digit wrong.
func preferences(random *rand.Rand) (chosen, rejected []grpo.Sequence) {
	for range pairs {
		digit := random.IntN(digits)
		right := make([]int, length)
		for i := range right {
			right[i] = (digit + i + 1) % digits
		}
		wrong := slices.Clone(right)
		at := random.IntN(length)
		wrong[at] = (wrong[at] + 1 + random.IntN(digits-1)) % digits
		chosen = append(chosen, grpo.Sequence{Prompt: []int{digit}, Completion: right})
		rejected = append(rejected, grpo.Sequence{Prompt: []int{digit}, Completion: wrong})
	}
	return chosen, rejected
}

// logRatio returns ln(policy/reference) for each completion in the feed. A masked position adds 0.
func logRatio(g *gorgonia.ExprGraph, policy, reference *nn.Model, feed *grpo.Feed) *ops.Node {
	mask := ops.WithMask(feed.Mask)
	now := must(ops.LinearLogProb(policy.Head(g), must(policy.Hidden(feed.Inputs)), feed.Targets, mask))
	before := must(ops.LinearLogProbNoGrad(reference.Head(g), must(reference.Hidden(feed.Inputs)), feed.Targets, mask))
	return must(gorgonia.Sum(must(gorgonia.Sub(now, before)), 1))
}

// accuracy returns the share of the digits that the model counts on from, at temperature 0.
func accuracy(model *nn.Model) (share float64) {
	generator := must(nn.NewGenerator(model, nn.GeneratorConfig{MaxTokens: 1}))
	for digit := range digits {
		completions := must(generator.Generate([]nn.Request{{Prompt: []int{digit}, Seeds: []int64{0}}}))
		if completions[0].Tokens[0] == (digit+1)%digits {
			share += 1.0 / digits
		}
	}
	return share
}

func train(out io.Writer) {
	design := nn.Config{Vocab: digits, Hidden: 32, FeedForward: 64, Layers: 1, Heads: 2, Context: length + 1}
	policy := must(nn.New(design, ops.Device{}, 1))
	reference := must(policy.Frozen())

	g := gorgonia.NewGraph()
	layout := grpo.Layout{Sequences: pairs, Positions: length}
	chosen, rejected := must(grpo.NewFeed(g, layout)), must(grpo.NewFeed(g, layout))
	margin := must(gorgonia.Sub(logRatio(g, policy, reference, chosen), logRatio(g, policy, reference, rejected)))

	// −ln sigmoid(β·margin) is softplus(−β·margin).
	scaled := must(gorgonia.Mul(margin, gorgonia.NewConstant(float32(-beta))))
	loss := must(gorgonia.Mean(must(gorgonia.Softplus(scaled))))
	must(gorgonia.Grad(loss, policy.Parameters(g)...))
	check(ops.Check(g))

	vm := gorgonia.NewTapeMachine(g)
	optimizer := must(nn.NewAdamW(policy, nn.DefaultAdamW(0.005)))
	random := rand.New(rand.NewPCG(1, 1))
	before := accuracy(policy)
	for step := 1; step <= 100; step++ {
		better, worse := preferences(random)
		check(chosen.Set(better))
		check(rejected.Set(worse))
		check(ops.Run(vm))
		check(optimizer.Accumulate(g))
		must(optimizer.Step())
		if step == 1 || step%25 == 0 {
			_, _ = fmt.Fprintf(out, "step %3d  loss %.3f\n", step, must(ops.Values[float64](loss))[0])
		}
	}
	_, _ = fmt.Fprintf(out, "accuracy: %.2f -> %.2f\n", before, accuracy(policy))
}

func main() { train(os.Stdout) }
