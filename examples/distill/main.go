// Distill teaches a small model to count like a larger one, by on-policy distillation:
// the student writes, and the teacher corrects its distribution at every position.
// The tokens are the digits themselves, and the student never sees a right answer.
package main

import (
	"fmt"
	"io"
	"log"
	"os"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

const (
	digits  = 10
	length  = 6 // of a completion
	samples = 4 // for each digit, in a step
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

func newModel(hidden int, seed int64) *nn.Model {
	cfg := nn.Config{Vocab: digits, Hidden: hidden, FeedForward: 2 * hidden, Layers: 1, Heads: 2, Context: length + 1}
	return must(nn.New(cfg, ops.Device{}, seed))
}

// newStep returns a function that updates the model on a batch, and returns the loss.
// The feed shifts each sequence by one position and masks its prompt.
func newStep(
	model *nn.Model, sequences int, lossOf func(*gorgonia.ExprGraph, *grpo.Feed) *ops.Node,
) func([]grpo.Sequence) float64 {
	g := gorgonia.NewGraph()
	feed := must(grpo.NewFeed(g, grpo.Layout{Sequences: sequences, Positions: length}))
	loss := lossOf(g, feed)
	must(gorgonia.Grad(loss, model.Parameters(g)...))
	vm := gorgonia.NewTapeMachine(g)
	optimizer := must(nn.NewAdamW(model, nn.DefaultAdamW(0.01)))
	return func(batch []grpo.Sequence) float64 {
		check(feed.Set(batch))
		check(ops.Run(vm))
		check(optimizer.Accumulate(g))
		must(optimizer.Step())
		return must(ops.Values[float64](loss))[0]
	}
}

// newTeacher stands in for nn.Load. It trains a model to count on from a digit: 7 8 9 0 after 6.
func newTeacher() *nn.Model {
	teacher := newModel(32, 1)
	texts := make([]grpo.Sequence, digits)
	for digit := range texts {
		texts[digit].Prompt = []int{digit}
		for i := range length {
			texts[digit].Completion = append(texts[digit].Completion, (digit+i+1)%digits)
		}
	}
	step := newStep(teacher, digits, func(g *gorgonia.ExprGraph, feed *grpo.Feed) *ops.Node {
		hidden := must(teacher.Hidden(feed.Inputs))
		return must(ops.CrossEntropy(teacher.Head(g), hidden, feed.Targets,
			ops.WithMask(feed.Mask), ops.WithLabelSmoothing(0.02)))
	})
	for range 80 {
		step(texts)
	}
	return must(teacher.Frozen())
}

// write samples completions of every digit, and returns the share of tokens that follow the one before.
func write(generator *nn.Generator, step int) (batch []grpo.Sequence, accuracy float64) {
	requests := make([]nn.Request, digits*samples)
	for i := range requests {
		requests[i] = nn.Request{Prompt: []int{i % digits}, Seeds: []int64{int64(step*len(requests) + i)}}
	}
	for i, completion := range must(generator.Generate(requests)) {
		batch = append(batch, grpo.Sequence{Prompt: requests[i].Prompt, Completion: completion.Tokens})
		last := i % digits
		for _, digit := range completion.Tokens {
			if digit == (last+1)%digits {
				accuracy += 1 / float64(len(requests)*length)
			}
			last = digit
		}
	}
	return batch, accuracy
}

func train(out io.Writer) {
	teacher, student := newTeacher(), newModel(16, 2)
	update := newStep(student, digits*samples, func(g *gorgonia.ExprGraph, feed *grpo.Feed) *ops.Node {
		hidden := must(student.Hidden(feed.Inputs))
		teacherHidden := must(teacher.Hidden(feed.Inputs))
		const mix = 1 // KL(student‖teacher), the usual choice on the student's own samples
		return must(ops.Distill(student.Head(g), hidden, teacher.Head(g), teacherHidden, mix, ops.WithMask(feed.Mask)))
	})
	generator := must(nn.NewGenerator(student, nn.GeneratorConfig{MaxTokens: length, Temperature: 1}))

	batch, before := write(generator, 0)
	accuracy := before
	for step := 1; step <= 80; step++ {
		divergence := update(batch)
		batch, accuracy = write(generator, step)
		if step%20 == 0 {
			_, _ = fmt.Fprintf(out, "step %2d  divergence %.3f  accuracy %.2f\n", step, divergence, accuracy)
		}
	}
	_, _ = fmt.Fprintf(out, "accuracy: %.2f -> %.2f\n", before, accuracy)
}

func main() { train(os.Stdout) }
