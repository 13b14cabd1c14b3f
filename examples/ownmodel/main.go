// Ownmodel defines a language model that is not Llama, with one op of its own. It
// trains the model on the bytes of a short text, saves it, loads it again, and
// has it go on from a prompt.
package main

import (
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/ops/cuda"
)

const text = "A model is a function that names its layers. The library runs that function once, " +
	"and works out how to train it, how to score a text with it, and how to let it write."

const vocab, width, heads, context, batch, steps = 128, 64, 4, 48, 8, 300

// decoder has learned positions, and blocks whose attention and feed-forward layer run side by side.
type decoder struct{ builtIn bool }

func (d decoder) Build(b *layer.Builder) layer.Output {
	tokens := b.Param("tokens", vocab, width)
	x := b.Add(b.Embed(tokens), b.EmbedPositions(b.Param("positions", context, width)))
	for i := range 2 {
		b := b.Block("blocks", i)
		h := b.LayerNorm("norm", x, 1e-5)
		attended := b.Attention(b.Linear("q", h, width), b.Linear("k", h, width), b.Linear("v", h, width), heads)
		activated := d.activate(b, b.Linear("up", h, 4*width, layer.Bias))
		x = b.Add(b.Add(x, b.Linear("out", attended, width)), b.Linear("down", activated, width))
	}
	return layer.Output{Hidden: b.LayerNorm("norm", x, 1e-5), Head: tokens, Context: context}
}

func (d decoder) activate(b *layer.Builder, x layer.Value) layer.Value {
	if d.builtIn {
		return b.Multiply(x, b.ReLU(x))
	}
	return b.Apply(squaredReLU, x)
}

var squaredReLU = layer.Op{
	Name: "squaredReLU",
	Forward: func(y []float32, x [][]float32) {
		for i, v := range x[0] {
			y[i] = v * max(v, 0)
		}
	},
	Backward: func(dx [][]float32, dy []float32, x [][]float32) {
		for i, v := range x[0] {
			dx[0][i] = 2 * max(v, 0) * dy[i]
		}
	},
}

// train returns the loss of every step.
func train(model *nn.Model) (losses []float64) {
	inputs, targets := make([]int, batch*context), make([]int, batch*context)
	g := gorgonia.NewGraph()
	node := func(name string, ids []int) *ops.Node {
		value := tensor.New(tensor.WithShape(batch, context), tensor.WithBacking(ids))
		return gorgonia.NodeFromAny(g, value, gorgonia.WithName(name))
	}
	optimizer := must(nn.NewAdamW(model, nn.DefaultAdamW(0.003)))
	check(optimizer.Attach(g))
	hidden := must(model.Hidden(node("inputs", inputs)))
	loss := must(ops.CrossEntropy(model.Head(g), hidden, node("targets", targets), ops.WithDevice(model.Device())))
	must(gorgonia.Grad(loss, model.Parameters(g)...))

	vm := gorgonia.NewTapeMachine(g)
	random := rand.New(rand.NewPCG(1, 2))
	ids := encode(text)
	for range steps {
		for row := range batch {
			window := ids[random.IntN(len(ids)-context):]
			copy(inputs[row*context:], window[:context])
			copy(targets[row*context:], window[1:context+1])
		}
		check(ops.Run(vm))
		must(optimizer.Step())
		losses = append(losses, must(ops.Values[float64](loss))...)
	}
	return losses
}

func write(model *nn.Model) string {
	prompt := "The library"
	generator := must(nn.NewGenerator(model, nn.GeneratorConfig{MaxTokens: context}))
	completions := must(generator.Generate([]nn.Request{{Prompt: encode(prompt), Seeds: []int64{0}}}))
	for _, id := range completions[0].Tokens {
		prompt += string(rune(id))
	}
	return prompt
}

func encode(s string) (ids []int) {
	for _, c := range []byte(s) {
		ids = append(ids, int(c))
	}
	return ids
}

func main() {
	gpu := flag.Bool("gpu", false, "run on the GPU, with built-in layers in place of the op (needs -tags gpu)")
	flag.Parse()
	var device ops.Device // the CPU
	if *gpu {
		device = must(cuda.Open(cuda.Config{}))
	}
	check(layer.CheckGradient(squaredReLU, ops.Device{}, 4*width))

	architecture := decoder{builtIn: *gpu}
	model := must(nn.Build(architecture, device, 1))
	losses := train(model)
	fmt.Println("trained: ", write(model))

	dir := must(os.MkdirTemp("", "ownmodel"))
	check(model.Save(dir, nn.SaveConfig{}))
	loaded := must(nn.LoadAs(architecture, dir, device))
	check(os.RemoveAll(dir))
	fmt.Println("reloaded:", write(loaded))
	fmt.Printf("loss: %.3f -> %.3f\n", losses[0], losses[steps-1])
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
