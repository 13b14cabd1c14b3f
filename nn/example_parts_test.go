package nn_test

import (
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func smallLlama() *nn.Model {
	return must(nn.New(nn.Config{Vocab: 10, Hidden: 16, FeedForward: 32, Layers: 1, Heads: 2,
		Context: 8}, ops.Device{}, 1))
}

func ints(g *gorgonia.ExprGraph, name string, values []int, shape ...int) *ops.Node {
	return gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(values)),
		gorgonia.WithName(name))
}

func ExampleModel_AddLoRA() {
	model := smallLlama()
	check(model.AddLoRA(nn.LoRA{Rank: 4, Targets: []string{"v_proj"}}))
	reference := must(model.WithoutAdapter())

	fmt.Println(model.Trainable(), reference.Trainable())
	// Output: [model.layers.0.self_attn.v_proj.lora_A.weight model.layers.0.self_attn.v_proj.lora_B.weight] []
}

// A reward model: a scalar head learns on the last token of each text, while the body stays.
func ExampleModel_AddParameter() {
	model, g := smallLlama(), gorgonia.NewGraph()
	ids, lastRows := ints(g, "ids", []int{1, 2, 3, 3, 2, 1}, 2, 3), ints(g, "last rows", []int{2, 5}, 2)
	rewards := gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking([]float32{1, -1})), gorgonia.WithName("rewards"))

	check(model.Freeze())
	check(model.AddParameter("score", tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(model.Config().Hidden))))
	last := must(ops.SelectRows(must(model.Hidden(ids)), lastRows))
	scores := must(gorgonia.Mul(must(ops.ToHost(last)), must(ops.ToHost(must(model.Node(g, "score"))))))
	loss := must(gorgonia.Mean(must(gorgonia.Square(must(gorgonia.Sub(scores, rewards))))))
	must(gorgonia.Grad(loss, model.Parameters(g)...))

	vm, optimizer := gorgonia.NewTapeMachine(g), must(nn.NewAdamW(model, nn.DefaultAdamW(0.01)))
	for range 200 {
		check(ops.Run(vm))
		check(optimizer.Accumulate(g))
		must(optimizer.Step())
	}
	fmt.Printf("loss %.3f\n", must(ops.Values[float64](loss))[0])
	// Output: loss 0.000
}

// A block between two stock ops.
func ExampleModel_Apply() {
	model, g := smallLlama(), gorgonia.NewGraph()
	x := gorgonia.NewMatrix(g, gorgonia.Float32, gorgonia.WithShape(3, 16), gorgonia.WithName("x"),
		gorgonia.WithInit(gorgonia.Ones()))

	y := must(model.Apply("model.layers.0", must(gorgonia.Tanh(x))))
	loss := must(gorgonia.Mean(must(ops.ToHost(y))))
	must(gorgonia.Grad(loss, append(model.Parameters(g), x)...))

	check(ops.Run(gorgonia.NewTapeMachine(g)))
	fmt.Println(y.Shape(), x.Deriv().Value().Shape())
	// Output: (3, 16) (3, 16)
}

// The texts "1 2 3 4" and "1 2 5" share their first two tokens.
func ExampleModel_HiddenPacked() {
	model, g := smallLlama(), gorgonia.NewGraph()

	ids := ints(g, "ids", []int{1, 2, 3, 4, 5, 0, 0, 0}, 8)
	segments := ints(g, "segments", []int{
		2, -1, // "1 2" starts a text
		2, 0, // "3 4" continues segment 0
		1, 0, // and so does "5"
	}, 3, 2)
	hidden := must(model.HiddenPacked(ids, segments))

	alone := must(model.Hidden(ints(g, "alone", []int{1, 2, 5}, 3)))
	check(ops.Run(gorgonia.NewTapeMachine(g)))
	fmt.Println(must(ops.Values[float32](hidden))[4*16] == must(ops.Values[float32](alone))[2*16])
	// Output: true
}
