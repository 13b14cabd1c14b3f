package graph

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// If this fails, Gorgonia's machine has changed, and Run has become slower but not wrong.
func TestWhichMachinesRunInline(t *testing.T) {
	try := func(inPlace bool, opts ...gorgonia.VMOpt) bool {
		g := gorgonia.NewGraph()
		x := gorgonia.NodeFromAny(g, tensor.New(tensor.WithBacking([]float32{1, 2})))
		sum := gorgonia.Must(gorgonia.Add(x, x))
		if inPlace {
			gorgonia.Must(gorgonia.Add(sum, x))
		}
		vm := gorgonia.NewTapeMachine(g, opts...)
		ran, err := runInline(vm, vm.LocMap(), vm.Run)
		require.NoError(t, err)
		if ran {
			require.Equal(t, []float32{2, 4}, sum.Value().Data())
		} else {
			require.Nil(t, sum.Value())
		}
		return ran
	}
	require.True(t, try(false))
	require.False(t, try(true))
	for _, opt := range []gorgonia.VMOpt{gorgonia.TraceExec(), gorgonia.WithNaNWatch(), gorgonia.WithInfWatch(), gorgonia.BindDualValues(), gorgonia.WithWatchlist()} {
		require.False(t, try(false, opt))
	}
}
