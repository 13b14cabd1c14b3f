package graph_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

func inFloat32(t *testing.T) *testenv.Graph { return testenv.Env{Dtype: gorgonia.Float32}.Graph(t) }

func TestSoftMaxOfRowsThatDifferWidely(t *testing.T) {
	g := inFloat32(t)
	logits := []float64{120, 1, 0, 0, 1, 2}
	p := g.Must(gorgonia.SoftMax(g.Floats("x", logits, 2, 3)))
	log := g.Must(gorgonia.Log(p))
	logOfProduct := g.Must(gorgonia.Log(g.Must(gorgonia.Mul(p, g.Scalar("e", math.E)))))
	direct := g.Must(gorgonia.LogSoftMax(g.Floats("y", logits, 2, 3)))
	gorgonia.Read(log, new(gorgonia.Value))
	gorgonia.Read(p, new(gorgonia.Value))
	g.Run()
	want := []float64{0, -119, -120, -2.4076060, -1.4076060, -0.4076060}
	g.Near(tabulate(6, func(i int) float64 { return math.Exp(want[i]) }), p)
	g.Near(want, log)
	g.Near(want, direct)
	g.Near(tabulate(6, func(i int) float64 { return want[i] + 1 }), logOfProduct)
}

func TestALispMachineStillDifferentiatesTheLogOfASoftMax(t *testing.T) {
	g := inFloat32(t)
	x := g.Floats("x", []float64{0, 1, 2})
	g.Dot(g.Must(gorgonia.Log(g.Must(gorgonia.SoftMax(x)))), []float64{0, 0, 1})
	require.NoError(t, gorgonia.NewLispMachine(g.ExprGraph).RunAll())
	grad, err := x.Grad()
	require.NoError(t, err)
	require.InDeltaSlice(t, []float32{-0.0900306, -0.2447285, 0.3347590}, grad.Data(), 1e-6)
}

func TestInverseSqrtAndLogSumExp(t *testing.T) {
	g := inFloat32(t)
	x := g.Floats("x", []float64{4, 4})
	logSumExp := g.Must(gorgonia.LogSumExp(g.Floats("row", []float64{1, 2, 3}), 0))
	g.Grad(g.Must(gorgonia.Sum(g.Must(gorgonia.InverseSqrt(x)))), x)
	g.Run()
	g.Near([]float64{3.4076060}, logSumExp)
	g.GradNear([]float64{-0.0625, -0.0625}, x)

	g = inFloat32(t)
	ofRows := g.Must(gorgonia.LogSumExp(g.Floats("matrix", []float64{1, 2, 3, 101, 102, 103}, 2, 3), 1))
	g.Run()
	require.Equal(t, tensor.Shape{2}, ofRows.Shape())
	g.Near([]float64{3.4076060, 103.4076060}, ofRows)

	gorgonia.UseNonStable()
	defer gorgonia.UseStabilization()
	g = inFloat32(t)
	wrong := g.Must(gorgonia.LogSumExp(g.Floats("row", []float64{1, 2, 3}), 0))
	require.ErrorContains(t, g.Try(), wrong.Name()+" ends a LogSumExp")
}

func TestLongFloat32Sums(t *testing.T) {
	const count = 1 << 21
	g := inFloat32(t)
	x := g.Floats("x", slices.Repeat([]float64{2e-4}, count), count/2, 2)
	whole := g.Must(gorgonia.Sum(x))
	means := g.Must(gorgonia.Mean(x, 0))
	g.Run()
	require.InEpsilon(t, 2e-4*count, g.Values(whole)[0], 1e-7)
	require.InEpsilonSlice(t, []float64{2e-4, 2e-4}, g.Values(means), 1e-7)
}

func TestReductionsOverAxis2OfFour(t *testing.T) {
	for _, dtype := range []tensor.Dtype{tensor.Float32, tensor.Float64, tensor.Int, tensor.Int32, tensor.Int64} {
		g := inFloat32(t)
		x := g.Bound("x", tensor.New(tensor.WithShape(1, 2, 3, 2), tensor.WithBacking(tensor.Range(dtype, -12, 0))))
		sum := g.Must(gorgonia.Sum(x, 2))
		largest := g.Must(gorgonia.Max(x, 2))
		total := g.Must(gorgonia.Sum(x))
		g.Run()
		require.Equal(t, []float64{-30, -27, -12, -9}, g.Values(sum))
		require.Equal(t, []float64{-8, -7, -2, -1}, g.Values(largest))
		require.Equal(t, []float64{-78}, g.Values(total))
	}
}

func TestByIndicesRefusesAnIndexOutOfRange(t *testing.T) {
	for _, index := range []int{-1, 2} {
		g := inFloat32(t)
		rows := g.Must(gorgonia.ByIndices(g.Floats("x", []float64{1, 2, 3, 4}, 2, 2), g.Ints("i", []int{1, index}), 0))
		want := fmt.Sprintf("%s: at position 1: index %d is outside axis 0 of shape (2, 2)", rows.Name(), index)
		require.EqualError(t, g.Try(), want)
	}
}

func TestValuesOfAnOverwrittenNode(t *testing.T) {
	for _, isRead := range []bool{false, true} {
		g := inFloat32(t)
		square := g.Must(gorgonia.Square(g.Floats("x", []float64{1, 2})))
		if isRead {
			gorgonia.Read(square, new(gorgonia.Value))
		}
		sum := g.Must(gorgonia.Add(square, g.Floats("y", []float64{10, 10})))
		g.Run()
		require.Equal(t, []float64{11, 14}, g.Values(sum))
		got, err := ops.Values[float64](square)
		if isRead {
			require.NoError(t, err)
			require.Equal(t, []float64{1, 4}, got)
		} else {
			require.ErrorContains(t, err, square.Name()+" has been overwritten by "+sum.Name())
		}
	}
}

// The slice is a vector by its type, but its value is a scalar.
func TestAPanicOfAStockOpIsAnErrorThatNamesIt(t *testing.T) {
	for _, opts := range [][]gorgonia.VMOpt{nil, {gorgonia.BindDualValues()}} {
		g := inFloat32(t)
		sum := g.Must(gorgonia.Sum(g.Must(gorgonia.Slice(g.Floats("x", []float64{1, 2}, 2, 1), gorgonia.S(0)))))
		require.ErrorContains(t, ops.Run(gorgonia.NewTapeMachine(g.ExprGraph, opts...)), sum.Name()+": panic")
	}
}

type stockOp = func(a, b *gorgonia.Node) (*gorgonia.Node, error)

func unary(op func(*gorgonia.Node) (*gorgonia.Node, error)) stockOp {
	return func(a, _ *gorgonia.Node) (*gorgonia.Node, error) { return op(a) }
}

func along(op func(*gorgonia.Node, ...int) (*gorgonia.Node, error), axes ...int) stockOp {
	return func(a, _ *gorgonia.Node) (*gorgonia.Node, error) { return op(a, axes...) }
}

func TestStockGradientsAreThoseOfFiniteDifferences(t *testing.T) {
	vector, four := []int{5}, []int{2, 3, 4, 3}
	for name, c := range map[string]struct {
		op    stockOp
		shape []int
	}{
		"Abs": {unary(gorgonia.Abs), vector}, "Sin": {unary(gorgonia.Sin), vector},
		"Cos": {unary(gorgonia.Cos), vector},
		"Log": {unary(gorgonia.Log), vector}, "Log2": {unary(gorgonia.Log2), vector}, "Pow": {gorgonia.Pow, vector},
		"Log1p": {unary(gorgonia.Log1p), vector}, "Expm1": {unary(gorgonia.Expm1), vector},
		"Sqrt": {unary(gorgonia.Sqrt), vector}, "InverseSqrt": {unary(gorgonia.InverseSqrt), vector},
		"Inverse": {unary(gorgonia.Inverse), vector}, "Cube": {unary(gorgonia.Cube), vector},
		"Mish": {unary(gorgonia.Mish), vector}, "Div": {gorgonia.HadamardDiv, vector},
		"MinBetween": {gorgonia.MinBetween, vector}, "OuterProd": {gorgonia.OuterProd, vector},
		"Mean": {along(gorgonia.Mean, 2, 0), four}, "Max": {along(gorgonia.Max, 2), four},
		"SoftMax": {along(gorgonia.SoftMax, 2), four}, "SoftMax of a column": {along(gorgonia.SoftMax), []int{4, 1}},
		"BinaryXent": {func(a, b *gorgonia.Node) (*gorgonia.Node, error) {
			return gorgonia.BinaryXent(gorgonia.Must(gorgonia.Sigmoid(a)), b)
		}, vector},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRandomGraph(t, 1)
			positive := func(int) float64 { return 0.5 + g.random.Float64() }
			a := g.Floats("a", tabulate(size(c.shape), positive), c.shape...)
			y := g.Must(c.op(a, g.Floats("b", tabulate(size(c.shape), positive), c.shape...)))
			cost := g.Dot(y, tabulate(size(y.Shape()), positive))
			g.Grad(cost, a)
			g.Run()
			got := g.Values(a.Deriv())
			costWith := func(element *float64, step float64) float64 {
				defer func(x float64) { *element = x }(*element)
				*element += step
				g.Run()
				return g.Values(cost)[0]
			}
			want := tabulate(len(got), func(i int) float64 {
				element := &a.Value().Data().([]float64)[i]
				return (costWith(element, 1e-6) - costWith(element, -1e-6)) / 2e-6
			})
			testenv.Near(t, "the gradient", want, got, 1e-7)
		})
	}
}
