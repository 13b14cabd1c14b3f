package graph

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// If one of these fails, Gorgonia has changed, and stock.go must be read against its source.

var must = gorgonia.Must

func TestGorgoniaIsTheVersionThatWeKnow(t *testing.T) {
	version, err := exec.Command("go", "list", "-m", "-f", "{{.Version}}", "gorgonia.org/gorgonia").Output()
	require.NoError(t, err)
	require.Equal(t, "v0.9.18", strings.TrimSpace(string(version)))
}

func counting(g *gorgonia.ExprGraph, name string, shape ...int) *gorgonia.Node {
	data := tensor.Range(tensor.Float64, 1, 1+tensor.Shape(shape).TotalSize())
	return gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)),
		gorgonia.WithName(name))
}

func TestKinds(t *testing.T) {
	g := gorgonia.NewGraph()
	m, v := counting(g, "m", 2, 2), counting(g, "v", 2)
	_, repeated, err := gorgonia.Broadcast(m, v, gorgonia.NewBroadcastPattern(nil, []byte{0}))
	require.NoError(t, err)
	for n, want := range map[*gorgonia.Node]Kind{
		must(gorgonia.Add(m, m)):                   Add,
		must(gorgonia.Reshape(m, tensor.Shape{4})): Reshape,
		repeated:                              Repeat,
		must(gorgonia.Transpose(m)):           Transpose,
		must(gorgonia.Mul(m, m)):              MatMul,
		must(gorgonia.Mul(m, v)):              MatVec,
		must(gorgonia.Mul(v, m)):              VecMat,
		gorgonia.Read(m, new(gorgonia.Value)): Statement,
		must(gorgonia.Sub(m, m)):              Other,
		must(gorgonia.Mul(v, v)):              Other,
		m:                                     Other,
	} {
		require.Equal(t, want, KindOf(n), n.Name())
	}
}

// Each op is given the operand that it could most easily return as it is.
func TestAllocatingOpsReturnNewMemory(t *testing.T) {
	g := gorgonia.NewGraph()
	row, one := counting(g, "row", 1, 3), counting(g, "one", 1, 1)
	whole := must(gorgonia.Slice(row, nil))
	sum := must(gorgonia.Add(must(gorgonia.BroadcastAdd(row, counting(g, "bias", 3), nil, []byte{0})), whole))
	must(gorgonia.Max(row, 0))
	must(gorgonia.Sum(row, 0))
	must(gorgonia.Mul(one, row))
	_, err := gorgonia.Grad(must(gorgonia.Sum(must(gorgonia.Abs(sum)))), row)
	require.NoError(t, err)

	seen := map[string]bool{}
	for _, n := range g.AllNodes() {
		if overwritable(n) != nil {
			mend(n, n.Op().Do)
		}
	}
	require.NoError(t, gorgonia.NewTapeMachine(g).RunAll())
	for _, n := range g.AllNodes() {
		for _, child := range Children(n) {
			if allocates(n) {
				seen[stockType(n)] = true
				require.NotEqual(t, child.Value().Uintptr(), n.Value().Uintptr(), n.Name())
			}
		}
	}
	require.Len(t, seen, len(allocatingOps))
}

func TestSlices(t *testing.T) {
	g := gorgonia.NewGraph()
	x := counting(g, "x", 2, 2*sliceHashPeriod)
	slice := must(gorgonia.Slice(x, nil, gorgonia.S(1, 4)))
	s, ok := sliceOf(slice)
	require.True(t, ok)
	require.Equal(t, []int{1, 1, 4}, []int{s.axis, s.start, s.end})
	require.False(t, madeTwice(slice))
	require.Same(t, slice, must(gorgonia.Slice(x, nil, gorgonia.S(1+sliceHashPeriod, 4+sliceHashPeriod))))
	require.True(t, madeTwice(slice))
	gorgonia.NewTapeMachine(g)
	require.True(t, madeTwice(slice))
}

func TestRulesAreReplaced(t *testing.T) {
	for _, rules := range rewriteRules {
		require.Nil(t, findRule(rules, "logSoftmaxStabilization"))
	}
	require.Len(t, rewriteRules, 3)
	require.NotNil(t, findRule(unaryRules[:], "softplusDiffExpr"), "the last")
	require.NotNil(t, findRule(productRules[:], "batchedMatMulDiffExpr"), "the last")
}

func TestPrograms(t *testing.T) {
	g := gorgonia.NewGraph()
	x := counting(g, "x", 2)
	square := must(gorgonia.Square(x))
	negated := must(gorgonia.Neg(x))
	vm := gorgonia.NewTapeMachine(g)
	require.ElementsMatch(t, g.AllNodes(), programOrder(vm.Prog()))
	require.Equal(t, x, programOrder(vm.Prog())[0])
	require.NoError(t, runInstructions(vm, vm.Prog(), vm.LocMap(), vm.Run))
	require.Equal(t, []float64{1, 4}, square.Value().Data())

	setHash(negated, square.Hashcode())
	program := gorgonia.NewTapeMachine(g).Prog()
	require.Len(t, executed(program), 3, "x, one of the two that the compiler takes for one, and no node")
}

func TestMachineOptions(t *testing.T) {
	g := gorgonia.NewGraph()
	x, y := counting(g, "x", 2), counting(g, "y", 2)
	with := func(opts ...gorgonia.VMOpt) gorgonia.VM { return gorgonia.NewTapeMachine(g, opts...) }
	require.False(t, watches(with()))
	require.False(t, watches(with(gorgonia.TraceExec(), gorgonia.BindDualValues())))
	for _, opt := range []gorgonia.VMOpt{gorgonia.WithNaNWatch(), gorgonia.WithInfWatch(), gorgonia.WithWatchlist()} {
		require.True(t, watches(with(opt)))
	}
	require.True(t, bindsDual(with(gorgonia.BindDualValues()), x))
	require.True(t, bindsDual(with(gorgonia.BindDualValues(x)), x))
	require.False(t, bindsDual(with(gorgonia.BindDualValues(y)), x))
	require.False(t, bindsDual(with(gorgonia.TraceExec()), x))
}
