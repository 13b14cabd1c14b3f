package nn_test

import (
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// lion moves each weight by the rate, against the sign of its momentum (arXiv 2302.06675).
type lion struct{}

func (lion) String() string  { return "Lion" }
func (lion) State() []string { return []string{"momentum"} }

func (lion) Update(u *nn.Update) error {
	return u.Each(func(p nn.Parameter) {
		momentum := p.State[0]
		step := p.Weight.Zeros(p.Weight.Dims())
		step.Mix(0.9, momentum, 0.1, p.Gradient)
		step.Sign(step)
		p.Weight.Mix(1-u.Rate()*p.Decay, p.Weight, -u.Rate(), step)
		momentum.Mix(0.99, momentum, 0.01, p.Gradient)
	})
}

// A model learns a text by three rules: Muon, AdamW and one of our own.
func ExampleRule() {
	text := []int{3, 1, 4, 1, 5, 9, 2, 6}
	size := nn.Config{Vocab: 10, Hidden: 16, FeedForward: 32, Layers: 1, Heads: 2, Context: 8}
	model := must(nn.New(size, ops.Device{}, 1))

	cfg := nn.DefaultMuon(0.01)
	cfg.Groups = []nn.Group{
		{Names: []string{"embed_tokens"}, RateFactor: 4, Decay: new(0.0)},
		{Names: []string{"lm_head"}, Rule: lion{}},
	}
	optimizer := must(nn.NewOptimizer(model, cfg))

	g := gorgonia.NewGraph()
	check(optimizer.Attach(g))
	inputs := gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking(text[:7])), gorgonia.WithName("inputs"))
	targets := gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking(text[1:])), gorgonia.WithName("targets"))
	loss := must(ops.CrossEntropy(model.Head(g), must(model.Hidden(inputs)), targets))
	must(gorgonia.Grad(loss, model.Parameters(g)...))
	vm := gorgonia.NewTapeMachine(g)
	for range 100 {
		check(ops.Run(vm))
		must(optimizer.Step())
	}
	fmt.Println(must(ops.Values[float32](loss))[0] < 0.01)
	// Output: true
}
