package testenv

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

func TestPretendIsAsStrictAsAGPU(t *testing.T) {
	backend := Pretend().Backend()
	remote, err := backend.Alloc(kernel.Float32, 4)
	require.NoError(t, err)
	host := []float32{1, 2, 3, 4}

	require.Panics(t, func() { kernel.View[float32](remote) })
	require.ErrorContains(t, backend.Add(remote, remote, kernel.Host(host)), "Add: the buffer is in host memory")
	require.ErrorContains(t, Pretend().Backend().Zero(remote), "another device")
	job := &kernel.ScoreJob{Batch: kernel.Batch{W: remote, X: kernel.Host(host)}}
	require.ErrorContains(t, backend.Score(job), "Score: Batch: X: the buffer is in host memory")
	require.Equal(t, remote, job.W, "a job is left as it was")

	require.NoError(t, backend.Copy(remote.Slice(1, 4), kernel.Host(host[1:])))
	require.NoError(t, backend.Scale(remote.Slice(2, 4), 10))
	require.NoError(t, backend.Copy(kernel.Host(host), remote))
	require.True(t, math.IsNaN(float64(host[0])), "memory that was never written")
	require.Equal(t, []float32{2, 30, 40}, host[1:])

	backend.Free(remote)
	require.ErrorContains(t, backend.Zero(remote), "freed")
}
