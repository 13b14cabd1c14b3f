package nn_test

import (
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A model learns one text by heart, and recites it.
func Example() {
	text := []int{3, 1, 4, 1, 5, 9, 2, 6}
	model := must(nn.New(nn.Config{Vocab: 10, Hidden: 16, FeedForward: 32, Layers: 1, Heads: 2,
		Context: 8}, ops.Device{}, 1))

	g := gorgonia.NewGraph()
	inputs := gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking(text[:7])), gorgonia.WithName("inputs"))
	targets := gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking(text[1:])), gorgonia.WithName("targets"))
	loss := must(ops.CrossEntropy(model.Head(g), must(model.Hidden(inputs)), targets, ops.WithDevice(model.Device())))
	must(gorgonia.Grad(loss, model.Parameters(g)...))

	vm, optimizer := gorgonia.NewTapeMachine(g), must(nn.NewAdamW(model, nn.DefaultAdamW(0.01)))
	for range 100 {
		if err := ops.Run(vm); err != nil {
			log.Fatal(err)
		}
		if err := optimizer.Accumulate(g); err != nil {
			log.Fatal(err)
		}
		must(optimizer.Step())
	}

	generator := must(nn.NewGenerator(model, nn.GeneratorConfig{MaxTokens: 10, Stop: []int{6}}))
	fmt.Println(must(generator.Generate([]nn.Request{{Prompt: text[:2], Seeds: []int64{0}}}))[0].Tokens)
	// Output: [4 1 5 9 2 6]
}
