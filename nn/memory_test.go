package nn_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// sink is a bfloat16 device whose memory is not the host's: it forgets what it is sent.
type sink struct {
	kernel.Backend
	bytes int
}

func (*sink) Remote() bool                  { return true }
func (*sink) Copy(_, _ kernel.Buffer) error { return nil }

func (s *sink) Alloc(t kernel.DType, n int) (kernel.Buffer, error) {
	s.bytes += n * t.Size()
	return kernel.Buffer{Type: t, Len: n, Device: &kernel.Allocation{Owner: s, Addr: 1, Bytes: n * t.Size()}}, nil
}

func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// All that is allocated is counted, garbage too, which bounds the peak.
func TestLoadingTakesLessThanTheModelAndItsLargestTensor(t *testing.T) {
	const largest, bookkeeping = 2048 * 256, 400 << 10
	const size = 2*largest + 3*(4*256*256+3*256*512+2*256) + 256
	m, err := nn.New(nn.Config{Vocab: 2048, Hidden: 256, FeedForward: 512, Layers: 3, Heads: 4,
		Context: 16}, ops.Device{}, 1)
	require.NoError(t, err)
	for _, bfloat16 := range []bool{false, true} {
		dir := t.TempDir()
		require.Less(t, allocatedBy(func() { err = m.Save(dir, nn.SaveConfig{BFloat16: bfloat16}) }), 4*largest+bookkeeping)
		require.NoError(t, err)

		require.Less(t, allocatedBy(func() { _, err = nn.Load(dir, ops.Device{}) }), 4*size+4*largest)
		require.NoError(t, err)

		gpu := &sink{Backend: oracle.NewBFloat16()}
		require.Less(t, allocatedBy(func() { _, err = nn.Load(dir, ops.Device(device.Of(gpu))) }), 4*largest)
		require.NoError(t, err)
		if bfloat16 {
			require.InEpsilon(t, 2*size, gpu.bytes, 0.01, "the device holds no float32 copy until an optimiser needs one")
		}
	}
}

// The embedding is read in two pieces, of which only the second needs float32.
func TestLargeTensorIsLoadedAndResumedWhole(t *testing.T) {
	cfg := tiny
	cfg.Vocab, cfg.TiedHead = 30_000, true
	m, dir := withLargeWeights(t, cfg, ops.Device{}), t.TempDir()
	table, err := m.Weight("model.embed_tokens.weight")
	require.NoError(t, err)
	table.Float32s()[299_999] = 0.1
	require.NoError(t, m.SetWeight("model.embed_tokens.weight", table))
	require.NoError(t, m.Save(dir, nn.SaveConfig{}))
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		got, err := load(t, dir, env.Device).Weight("model.embed_tokens.weight")
		require.NoError(t, err)
		require.True(t, slices.Equal(table.Float32s(), got.Float32s()))
	})

	o, again := newAdamW(t, m, adamW), t.TempDir()
	trainTo(t, m, o, 1)
	require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o}))
	m, o, err = nn.Resume(dir, ops.Device{}, adamW)
	require.NoError(t, err)
	require.NoError(t, m.Save(again, nn.SaveConfig{Optimizer: o}))
	require.True(t, maps.Equal(filesOf(t, dir), filesOf(t, again)), "the folders differ")
}

func TestModelTooLargeForTheHostIsAnError(t *testing.T) {
	const rows, width = 1 << 22, 1 << 12 // 64 GiB in float32
	if runtime.GOOS != "linux" || nn.HostMemory() >= 4*rows*width {
		t.Skip("the host may hold the largest model there can be")
	}
	huge := layer.Func(func(b *layer.Builder) layer.Output {
		return layer.Output{Hidden: b.Embed(b.Param("table", rows, width)), Context: 1}
	})
	_, err := nn.Build(huge, ops.Device{}, 1)
	require.ErrorContains(t, err, "the host lacks memory: 64.00 GiB are needed")

	// The file is sparse, and takes no room on the disk.
	dir := t.TempDir()
	path := filepath.Join(dir, "model.safetensors")
	header := fmt.Sprintf(`{"table":{"dtype":"BF16","shape":[%d,%d],"data_offsets":[0,%d]}}`, rows, width,
		int64(2*rows*width))
	require.NoError(t,
		os.WriteFile(path, append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), 0o600))
	if err := os.Truncate(path, int64(8+len(header))+2*rows*width); err != nil {
		t.Skip("no sparse file:", err)
	}
	_, err = nn.LoadAs(huge, dir, ops.Device{})
	require.ErrorContains(t, err, "the model's weights: the host lacks memory: 64.00 GiB are needed")
}
