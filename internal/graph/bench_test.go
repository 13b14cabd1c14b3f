package graph_test

import (
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/testenv"
)

// BenchmarkRun times a steady step of stock ops, with their gradients.
func BenchmarkRun(b *testing.B) {
	for _, c := range []struct {
		name               string
		rows, cols, layers int
		op                 func(*gorgonia.Node) (*gorgonia.Node, error)
	}{
		{"Tanh/4x4/50", 4, 4, 50, gorgonia.Tanh},
		{"Neg/256x1024/1", 256, 1024, 1, gorgonia.Neg},
		{
			"SoftMax/256x1024/1", 256, 1024, 1, func(x *gorgonia.Node) (*gorgonia.Node, error) {
				return gorgonia.SoftMax(x)
			},
		},
	} {
		b.Run(c.name, func(b *testing.B) {
			g := testenv.Env{Dtype: gorgonia.Float32}.Graph(b)
			data := tabulate(c.rows*c.cols, func(i int) float64 { return float64(i % 7) })
			x := g.Floats("x", data, c.rows, c.cols)
			y := x
			for range c.layers {
				y = g.Must(c.op(y))
			}
			g.Grad(g.Dot(y, data), x)
			g.Run()
			b.ReportAllocs()
			for b.Loop() {
				g.Run()
			}
		})
	}
}
