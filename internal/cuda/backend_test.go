//go:build gpu

package cuda

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/conformance"
)

var (
	float32Config  = Config{OperandType: kernel.Float32}
	portableConfig = Config{OperandType: kernel.BFloat16, Portable: true}
	fastestConfig  = Config{OperandType: kernel.BFloat16}
)

func open(tb testing.TB, cfg Config) *Backend {
	b, err := Open(cfg)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, b.Close()) })
	return b
}

func upload(tb testing.TB, b *Backend, t kernel.DType, values []float32) kernel.Buffer {
	buf, err := b.Alloc(t, len(values))
	require.NoError(tb, err)
	require.NoError(tb, b.Copy(buf, kernel.Host(values)))
	return buf
}

func download(tb testing.TB, b *Backend, buf kernel.Buffer) []float32 {
	values := make([]float32, buf.Len)
	require.NoError(tb, b.Copy(kernel.Host(values), buf))
	return values
}

func TestMemory(t *testing.T) {
	conformance.Memory(t, open(t, float32Config))
	conformance.Memory(t, open(t, fastestConfig))
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	_, err := Open(Config{OperandType: kernel.Float64})
	assert.ErrorContains(t, err, "float64")
	_, err = Open(Config{OperandType: kernel.Float32, Ordinal: 99})
	assert.ErrorContains(t, err, "no GPU 99")

	b := open(t, float32Config)
	assert.Equal(t, "cuda:0", b.String())
	_, err = b.OperandType(kernel.Float64)
	assert.ErrorContains(t, err, "float64")
}

func TestCopyLongerThanStaging(t *testing.T) {
	b := open(t, fastestConfig)
	values := make([]float32, 5_000_011)
	for i := range values {
		values[i] = float32(i % 251)
	}
	for _, dtype := range []kernel.DType{kernel.Float32, kernel.BFloat16} {
		assert.Equal(t, values, download(t, b, upload(t, b, dtype, values)))
	}
}

func TestBuffersThatAreNotTheDevices(t *testing.T) {
	b, other := open(t, float32Config), open(t, float32Config)
	foreign, freed := upload(t, other, kernel.Float32, []float32{1}), upload(t, b, kernel.Float32, []float32{2})
	b.Free(freed)
	b.Free(freed)
	b.Free(foreign)
	assert.ErrorContains(t, b.Zero(freed), "freed")
	assert.ErrorContains(t, b.Zero(foreign), "another device")
	assert.ErrorContains(t, b.Zero(kernel.Host([]float32{3})), "host memory")
	assert.Equal(t, []float32{1}, download(t, other, foreign))
}

func TestCloseLeavesOtherBackendsAlone(t *testing.T) {
	b, other := open(t, fastestConfig), open(t, fastestConfig)
	mine, theirs := upload(t, b, kernel.Float32, []float32{1}), upload(t, other, kernel.Float32, []float32{2})
	job := newProblem(t, b, 8, 16, 40).score(false)
	require.NoError(t, b.Score(job))
	require.NoError(t, b.Close())

	assert.Zero(t, b.Stats().InUse)
	assert.ErrorIs(t, b.Zero(mine), kernel.ErrClosed)
	assert.ErrorIs(t, b.Score(job), kernel.ErrClosed)
	_, err := b.Alloc(kernel.Float32, 1)
	assert.ErrorIs(t, err, kernel.ErrClosed)
	b.Free(mine)

	require.NoError(t, other.Scale(theirs, 3))
	assert.Equal(t, []float32{6}, download(t, other, theirs))
}

func TestGarbageIsFreed(t *testing.T) {
	b := open(t, float32Config)
	before := b.Stats().InUse
	_, err := b.Alloc(kernel.Float32, 1000)
	require.NoError(t, err)
	assert.Eventually(t, func() bool {
		runtime.GC()
		return b.Stats().InUse == before
	}, 10*time.Second, time.Millisecond)
}

func TestOutOfMemory(t *testing.T) {
	b := open(t, float32Config)
	kept := upload(t, b, kernel.Float32, []float32{7})
	_, err := b.Alloc(kernel.Float32, 1<<40)
	assert.ErrorIs(t, err, kernel.ErrOutOfMemory)
	assert.ErrorContains(t, err, "4398046511104 bytes")

	// Together these are more than any card holds, and only running out starts the collector.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for range 150 {
		_, err = b.Alloc(kernel.Float32, 1<<29)
		require.NoError(t, err)
	}
	assert.Equal(t, []float32{7}, download(t, b, kept))
}

func TestDamagedKernelCache(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	compilations := func() int {
		b := open(t, float32Config)
		x := upload(t, b, kernel.Float32, []float32{2})
		require.NoError(t, b.Scale(x, 3))
		assert.Equal(t, []float32{6}, download(t, b, x))
		return b.Stats().Compilations
	}
	assert.Equal(t, 1, compilations())
	assert.Equal(t, 0, compilations())
	files, err := filepath.Glob(filepath.Join(cache, "logitless", "cuda", "*"))
	require.NoError(t, err)
	require.Len(t, files, 1)
	require.NoError(t, os.Truncate(files[0], 100))
	assert.Equal(t, 1, compilations())
}
