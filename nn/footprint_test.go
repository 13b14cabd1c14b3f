package nn_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// metered is a bfloat16 device that counts the bytes in use and its allocations.
type metered struct {
	kernel.Backend
	bytes, allocations int
}

func newMetered() (*metered, testenv.Env) {
	d, env := &metered{Backend: testenv.PretendOn(oracle.NewBFloat16()).Backend()}, testenv.Pretend()
	env.Device = ops.Device(device.Of(d))
	return d, env
}

func (d *metered) Alloc(t kernel.DType, n int) (kernel.Buffer, error) {
	d.bytes, d.allocations = d.bytes+n*t.Size(), d.allocations+1
	return d.Backend.Alloc(t, n)
}

func (d *metered) Free(b kernel.Buffer) {
	d.bytes -= b.Size()
	d.Backend.Free(b)
}

// taken returns the bytes that do adds.
func (d *metered) taken(do func()) float64 {
	before := d.bytes
	do()
	return float64(d.bytes - before)
}

var deep = nn.Config{Vocab: 8, Hidden: 32, FeedForward: 64, Layers: 12, Heads: 2, Context: 16}

func parametersOf(t *testing.T, m *nn.Model) (count float64) {
	for _, weights := range weightsOf(t, m) {
		count += float64(len(weights))
	}
	return count
}

func TestFrozenParametersTakeTwoBytesAndTrainedOnesEighteen(t *testing.T) {
	d, env := newMetered()
	m, err := nn.New(deep, env.Device, 1)
	require.NoError(t, err)
	count := parametersOf(t, m)
	assert.InEpsilon(t, 2*count, d.taken(func() { must(m.Frozen()) }), 0.01)
	assert.InEpsilon(t, 12*count, d.taken(func() { newAdamW(t, m, nn.DefaultAdamW(0.1)) }), 0.01)
	assert.InEpsilon(t, -4*count, d.taken(func() { require.NoError(t, m.Freeze()) }), 0.01)

	require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 1}))
	assert.InEpsilon(t, 12*(parametersOf(t, m)-count), d.taken(func() { newAdamW(t, m, nn.DefaultAdamW(0.1)) }), 0.01)
	assert.Zero(t, d.taken(func() { must(m.WithoutAdapter()) }))
}

func TestAttachingAndRecomputingSaveMemoryAndASteadyStepTakesNone(t *testing.T) {
	d, env := newMetered()
	m, texts := withLargeWeights(t, deep, env.Device), randomTexts(1, 4, 16, deep.Vocab)
	o := newAdamW(t, m, nn.DefaultAdamW(0.001))
	graph := func(attach bool) float64 {
		g := env.Graph(t)
		if attach {
			require.NoError(t, o.Attach(g.ExprGraph))
		}
		crossEntropy(m, g, texts)
		bytes := d.taken(g.Run)
		step(t, o, g)
		allocations := d.allocations
		g.Run()
		step(t, o, g)
		require.Equal(t, allocations, d.allocations)
		return bytes
	}
	plain, attached := graph(false), graph(true)
	assert.InEpsilon(t, 4*parametersOf(t, m), plain-attached, 0.01)
	m.SetRecompute(true)
	assert.Less(t, graph(true), attached/2)
}
