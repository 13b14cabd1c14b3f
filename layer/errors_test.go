package layer_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// body is the layers of a model, from its embedding x of width 8.
type body func(b *layer.Builder, x layer.Value) layer.Value

func (f body) Build(b *layer.Builder) layer.Output {
	return layer.Output{Hidden: f(b.Block("blocks", 2), b.Embed(b.Param("table", vocab, 8))), Context: context}
}

func TestMistakesInALayerNameItAndTheValues(t *testing.T) {
	type (
		B = *layer.Builder
		V = layer.Value
	)
	var foreign V
	_, err := nn.Build(body(func(_ B, x V) V { foreign = x; return x }), ops.Device{}, 0)
	require.NoError(t, err)
	picky := sineGate
	picky.Width = func([]int) (int, error) { return 0, errors.New("no such width") }

	for want, layers := range map[string]body{
		"blocks.2.Add: its inputs have width 8 (from Embed) and width 5 (from blocks.2.up)": func(b B, x V) V {
			return b.Add(x, b.Linear("up", x, 5))
		},

		`blocks.2.up: the name "blocks.2.up.weight" is used twice`: func(b B, x V) V {
			return b.Linear("up", b.RMSNorm("up", x, eps), 8)
		},
		"blocks.2.up: its width is -1": func(b B, x V) V {
			return b.Add(x, b.Linear("up", x, -1))
		},
		"blocks.2.up: it has the unknown option 9": func(b B, x V) V { return b.Linear("up", x, 8, 9) },
		"more than 17179869184 parameters": func(b B, x V) V {
			return b.Linear("b", b.Linear("a", x, 1<<20), 1<<20)
		},
		"blocks.2.norm: eps is NaN": func(b B, x V) V {
			return b.LayerNorm("norm", x, math.NaN())
		},
		"heads of 3 elements do not divide its input of width 8": func(b B, x V) V {
			return b.HeadRMSNorm("norm", x, 3, eps)
		},
		"heads of 0 elements": func(b B, x V) V {
			return b.HeadRMSNorm("norm", x, 0, eps)
		},
		"blocks.2.Scale: the factor is +Inf":       func(b B, x V) V { return b.Scale(x, math.Inf(1)) },
		"blocks.2.Split: the widths [4 5] are not": func(b B, x V) V { return b.Split(x, 4, 5)[1] },
		"blocks.2.Rotary: it has 0 frequencies": func(b B, x V) V {
			return b.Rotary(x, layer.Frequencies(3, 10))
		},
		"3 frequencies make heads of 6 elements": func(b B, x V) V {
			return b.Rotary(x, layer.Frequencies(6, 10))
		},
		"are not all finite": func(b B, x V) V {
			return b.Rotary(x, layer.Frequencies(4, -1))
		},
		"blocks.2.Attention: 3 heads do not divide q of width 8": func(b B, x V) V { return b.Attention(x, x, x, 3) },
		"k has width 6 (from blocks.2.k), want heads of 2": func(b B, x V) V {
			k := b.Linear("k", x, 6)
			return b.Attention(x, k, k, 4)
		},
		"blocks.2.Repeat: blocks.2.p has shape [2 4], want a vec": func(b B, _ V) V {
			return b.Repeat(b.Param("p", 2, 4))
		},
		"blocks.2.p: its shape is [2 2 2 2]": func(b B, _ V) V {
			return b.Repeat(b.Param("p", 2, 2, 2, 2))
		},
		"has more than 17179869184 parameters": func(b B, _ V) V {
			return b.Repeat(b.Param("p", 1<<24, 1<<24, 1<<24))
		},
		"blocks.2.conv: it has 5 taps, want 2 to 4": func(b B, x V) V { return b.Convolution("conv", x, 5) },
		"but takes only Bias": func(b B, x V) V {
			return b.Convolution("conv", x, 2, layer.Transposed)
		},
		"blocks.2.SplitHeads: the widths [1 2] are not": func(b B, x V) V { return b.SplitHeads(x, 1, 2)[1] },
		"blocks.2.rule: KeyHeads is 0": func(b B, x V) V {
			return b.DeltaRule("rule", layer.Delta{Q: x, K: x, V: x, Step: x, Write: x})
		},
		"blocks.2.rule: input 5 is not a value": func(b B, x V) V {
			return b.DeltaRule("rule", layer.Delta{Q: x, K: x, V: x, KeyHeads: 1, Step: x})
		},
		"the 8 heads of Step do not divide V of width 12": func(b B, x V) V {
			return b.DeltaRule("rule", layer.Delta{Q: x, K: x, V: b.Linear("v", x, 12), KeyHeads: 1, Step: x, Write: x})
		},
		"its keys have 4 elements and its values 129, want at most 128": func(b B, x V) V {
			v := b.Linear("v", x, 8*129)
			return b.DeltaRule("rule", layer.Delta{Q: x, K: x, V: v, KeyHeads: 2, Step: x, Write: x})
		},
		"not one that this model declared": func(b B, _ V) V { return b.Embed(layer.Param{}) },
		"has 5 rows, but an earlier embedding has 13": func(b B, _ V) V {
			return b.Embed(b.Param("p", 5, 8))
		},
		"Context is 24, want 1 to the 5 positions of blocks.2.p": func(b B, _ V) V {
			return b.EmbedPositions(b.Param("p", 5, 8))
		},
		"blocks.2.Add: input 2 is not a value": func(b B, x V) V { return b.Add(x, foreign) },
		"Hidden is not a value":                func(B, V) V { return V{} },
		"either Embed or Input":                func(b B, _ V) V { return b.Input(4) },
		"blocks.2: 7 is unlucky": func(b B, x V) V {
			b.Errorf("%d is unlucky", 7)
			return x
		},
		"panic: out of ideas": func(B, V) V { panic("out of ideas") },
		"blocks.2.sineGate: its inputs have the widths [8 5]": func(b B, x V) V {
			return b.Apply(sineGate, x, b.Linear("up", x, 5))
		},
		"blocks.2.sineGate: no such width": func(b B, x V) V { return b.Apply(picky, x) },
		"blocks.2.sineGate: it has 5 inputs": func(b B, x V) V {
			return b.Apply(sineGate, x, x, x, x, x)
		},
		"blocks.2.Gate: 3 gates do not divide": func(b B, x V) V {
			return b.Gate(x, b.Linear("g", x, 3))
		},
		"blocks.2.Join: its width is 0": func(b B, _ V) V { return b.Join() },
		"its window is -1": func(b B, x V) V {
			return b.Attention(x, x, x, 2, layer.Window(-1))
		},
		"2 frequencies do not fit heads of 2": func(b B, x V) V {
			return b.Rotary(x, []float64{1, 2}, layer.InHeadsOf(2))
		},
		"needs the shape [5 5], but shares one of [5 8]": func(b B, x V) V {
			return b.Sharing().Linear("up", b.Linear("up", x, 5), 5)
		},
		"its heads have 8 elements, but Rotary has turned heads of 4": func(b B, x V) V {
			return b.Attention(x, b.RMSNorm("k", b.Rotary(x, layer.Frequencies(4, 10)), eps), x, 1)
		},
		"an Op needs a Name, a Forward and a Backward": func(b B, x V) V { return b.Apply(layer.Op{}, x) },
	} {
		_, err := nn.Build(layers, ops.Device{}, 0)
		assert.ErrorContains(t, err, want)
	}
}

func TestMistakesInTheOutputAreNamed(t *testing.T) {
	for want, change := range map[string]func(*layer.Builder, *layer.Output){
		"Softcap is -1": func(_ *layer.Builder, out *layer.Output) { out.Softcap = -1 },
		"Context is 0":  func(_ *layer.Builder, out *layer.Output) { out.Context = 0 },
		"Head, p, has shape [13 5], want": func(b *layer.Builder, out *layer.Output) {
			out.Head = b.Param("p", vocab, 5)
		},
		"Head, p, has shape [12 8], want": func(b *layer.Builder, out *layer.Output) {
			out.Head = b.Param("p", 12, 8)
		},
		"HeadBias, p, has shape [8], want": func(b *layer.Builder, out *layer.Output) {
			out.HeadBias = b.Param("p", 8)
		},
		"there is a HeadBias, p, but no Hea": func(b *layer.Builder, out *layer.Output) {
			out.Head, out.HeadBias = layer.Param{}, b.Param("p", vocab)
		},
	} {
		_, err := nn.Build(layer.Func(func(b *layer.Builder) layer.Output {
			table := b.Param("table", vocab, 8)
			out := layer.Output{Hidden: b.Embed(table), Head: table, Context: context}
			change(b, &out)
			return out
		}), ops.Device{}, 0)
		assert.ErrorContains(t, err, want)
	}
	_, err := nn.Build(nil, ops.Device{}, 0)
	assert.ErrorContains(t, err, "the architecture is nil")
}

func TestOpWithoutCUDAIsRefusedOnAGPUByName(t *testing.T) {
	op := sineGate
	op.CUDA = ""
	model := body(func(b *layer.Builder, x layer.Value) layer.Value { return b.Apply(op, x, x) })
	_, err := nn.Build(model, ops.Device{}, 0)
	require.NoError(t, err)
	_, err = nn.Build(model, testenv.Pretend().Device, 0)
	require.ErrorContains(t, err, "blocks.2.sineGate: it has no CUDA source")
}

func TestPanicInAnOpIsAnErrorOfTheRun(t *testing.T) {
	op := sineGate // which needs two inputs
	model, err := nn.Build(body(func(b *layer.Builder, x layer.Value) layer.Value { return b.Apply(op, x) }),
		ops.Device{}, 0)
	require.NoError(t, err)
	g := testenv.Pretend().Graph(t)
	g.Must(model.Hidden(g.Ints("ids", make([]int, 20*context), 20, context)))
	require.ErrorContains(t, g.Try(), "blocks.2.sineGate")
}

func TestCheckGradientTellsRightFromWrong(t *testing.T) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		require.NoError(t, layer.CheckGradient(sineGate, env.Device, 300, 300))
	})

	for want, spoil := range map[string]func(dx [][]float32){
		"element 4 of input 1": func(dx [][]float32) { dx[1][4] += 0.1 },
		"Backward gives NaN":   func(dx [][]float32) { dx[0][0] = float32(math.NaN()) },
		"Backward gives 0,":    func(dx [][]float32) { clear(dx[0]) },
		"panic":                func(dx [][]float32) { clear(dx[2]) },
	} {
		op := sineGate
		op.Backward = func(dx [][]float32, dy []float32, x [][]float32) {
			sineGate.Backward(dx, dy, x)
			spoil(dx)
		}
		assert.ErrorContains(t, layer.CheckGradient(op, ops.Device{}, 8, 8), want)
	}
	assert.ErrorContains(t, layer.CheckGradient(sineGate, ops.Device{}, 0, 0), "widths [0 0 0]")
}
