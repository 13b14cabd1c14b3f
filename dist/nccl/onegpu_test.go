//go:build gpu && nccl

package nccl

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/test/testenv"
)

// withDeadPeer is rank 0 of two. The other agrees to everything, but never calls NCCL.
type withDeadPeer struct{ dist.Group }

func (withDeadPeer) Size() int { return 2 }

func (withDeadPeer) AllGather(dst, src []byte) error {
	copy(dst, src)
	copy(dst[len(src):], src)
	return nil
}

// TestOneGPU needs neither MPI nor a second GPU.
func TestOneGPU(t *testing.T) {
	t.Setenv("NCCL_SOCKET_IFNAME", "lo")
	env := testenv.Best(t)
	sumAlone := func(t *testing.T) {
		g, err := Open(dist.Alone(), env.Device)
		require.NoError(t, err)
		graph := env.Graph(t)
		x := graph.Resident("x", []float64{1, 2, 3})
		require.NoError(t, g.Sum(x.Value().(tensor.Tensor)))
		require.Equal(t, []float64{1, 2, 3}, graph.Values(x))
		require.NoError(t, g.Close())
	}
	t.Run("a sum", sumAlone)
	t.Run("a peer that never joins", func(t *testing.T) {
		g := &Group{host: withDeadPeer{dist.Alone()}, backend: env.Backend(), limit: 2 * time.Second}
		require.ErrorIs(t, g.join(newCommunicator(g.backend)), os.ErrDeadlineExceeded)
	})
	t.Run("a sum after the abort", sumAlone)
}
