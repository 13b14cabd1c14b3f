package testenv

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/reference"
	"github.com/logitless/logitless/ops"
)

// Case is a reference case, with its head and options in a graph.
type Case struct {
	*Graph
	Params  reference.Params
	Wanted  map[string]reference.Tensor
	Head    ops.Head
	Hidden  *gorgonia.Node
	Options []ops.Option

	inputs      map[string]reference.Tensor
	first, held int // the tokens that Head has
}

// Split describes the part of a head that one process holds.
type Split struct {
	First, Tokens int
	Rows          int // of the weight, padding included
	Option        ops.Option
}

// EachCase runs test on every case of a reference file, on every device.
func EachCase(t *testing.T, file string, test func(*testing.T, *Case)) {
	Each(t, func(t *testing.T, env Env) { env.EachCase(t, file, nil, test) })
}

// EachCase runs test on every case of a reference file. If split is not nil, it
// says which part of a vocabulary the head is to hold.
func (e Env) EachCase(t *testing.T, file string, split func(vocab int) Split, test func(*testing.T, *Case)) {
	f, err := reference.Load(file)
	require.NoError(t, err)
	for _, rc := range f.Cases {
		t.Run(rc.Name, func(t *testing.T) {
			c := &Case{Graph: e.Graph(t), Params: rc.Params, Wanted: rc.Want, inputs: f.Inputs}
			c.build(split)
			test(t, c)
		})
	}
}

func (c *Case) build(split func(vocab int) Split) {
	p := c.Params
	x := c.inputs["hidden"]
	w := c.inputs["weight"]
	c.Hidden = c.Resident("hidden", x.Data, x.Shape...)
	c.Options = c.Graph.Options()
	c.Head = ops.Head{Vocab: p.Vocab, Scale: p.Scale, Softcap: p.Softcap}
	c.held = w.Shape[0]
	rows, width := w.Shape[0], w.Shape[1]
	if split != nil {
		if p.Vocab != 0 {
			rows = p.Vocab
		}
		s := split(rows)
		c.first = s.First
		c.held = s.Tokens
		rows = s.Rows
		c.Head.Vocab = 0
		c.Options = append(c.Options, s.Option)
	}
	c.Head.Weight = c.Resident("weight", c.part(w.Data, rows, width), rows, width)
	if p.Bias {
		c.Head.Bias = c.Resident("bias", c.part(c.inputs["bias"].Data, rows, 1))
	}
	if p.Temperature != 0 {
		c.Options = append(c.Options, ops.WithTemperature(p.Temperature))
	}
	if p.RowTemperature {
		c.Options = append(c.Options, ops.WithRowTemperature(c.Input("row_temperature")))
	}
	if p.RowTopP {
		c.Options = append(c.Options, ops.WithRowTopP(c.Input("row_top_p")))
	}
}

// part returns the held tokens' rows of data, padded with zeros.
func (c *Case) part(data []float64, rows, width int) []float64 {
	part := make([]float64, rows*width)
	copy(part, data[c.first*width:(c.first+c.held)*width])
	return part
}

// Input adds one of the file's float inputs.
func (c *Case) Input(name string) *gorgonia.Node {
	return c.Floats(name, c.inputs[name].Data, c.inputs[name].Shape...)
}

// IDs adds one of the file's inputs as Int.
func (c *Case) IDs(name string) *gorgonia.Node {
	return c.Ints(name, reference.As[int](c.inputs[name]), c.inputs[name].Shape...)
}

// Weighted returns Σ n·input.
func (c *Case) Weighted(n *gorgonia.Node, input string) *gorgonia.Node {
	return c.Dot(n, c.inputs[input].Data)
}

// Differentiate asks for the gradients of the hidden states and the head.
func (c *Case) Differentiate(cost *gorgonia.Node) { c.Grad(cost, c.Hidden, c.Head.Weight, c.Head.Bias) }

// Want compares a node with the case's result of that name.
func (c *Case) Want(name string, n *gorgonia.Node) {
	want := c.Wanted[name]
	require.Equal(c.t, len(want.Shape), n.Dims(), name)
	tolerance, _ := c.Tolerance()
	if c.Params.Scale > 10 && c.Dtype == gorgonia.Float32 {
		tolerance *= c.Params.Scale / 4 // logits in the hundreds, where float32 itself resolves only 3e-5
	}
	Near(c.t, name, want.Data, c.Values(n), tolerance)
}

// WantGradients compares what Differentiate asked for.
func (c *Case) WantGradients() {
	c.GradNear(c.Wanted["d_hidden"].Data, c.Hidden)
	_, tolerance := c.Tolerance()
	shape := c.Head.Weight.Shape()
	want := c.Wanted["d_weight"].Data
	Near(c.t, "d_weight", c.part(want, shape[0], shape[1]), c.Values(c.Head.Weight.Deriv()), tolerance*Largest(want))
	want = c.Wanted["d_bias"].Data
	if c.Head.Bias != nil {
		Near(c.t, "d_bias", c.part(want, shape[0], 1), c.Values(c.Head.Bias.Deriv()), tolerance*Largest(want))
	}
}
