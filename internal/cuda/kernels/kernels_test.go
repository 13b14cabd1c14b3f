//go:build gpu

package kernels

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUndeclaredVariantIsRefused(t *testing.T) {
	_, _, err := Build(Module{File: "memory.cu", Defines: "T=half"}, "sm_80")
	assert.ErrorContains(t, err, `"memory.cu T=half"`)
}

func TestRowOpSource(t *testing.T) {
	const forward = `__device__ void forward(Row y, const Row* x) {
		for (int i = threadIdx.x; i < y.width; i += blockDim.x) y[i] = x[0][i];
	}
	`
	const backward = `__device__ void backward(const Row* dx, Row dy, const Row* x) { atomicAdd(&dx[0][0], dy[0]); }`
	for _, arch := range []string{"sm_75", "sm_90a"} {
		_, err := newProgram(RowOp(forward+backward), arch).compile()
		require.NoError(t, err)
	}
	_, err := newProgram(RowOp(forward), "sm_80").compile()
	assert.ErrorContains(t, err, "backward")
	_, err = newProgram(RowOp(forward+"nonsense;"), "sm_80").compile()
	assert.ErrorContains(t, err, "RowOp.cu(4)", "the line within the user's source")
}

func TestUnknownCapabilityNamesTheToolkit(t *testing.T) {
	require.NoError(t, CheckArch(9, 0))
	assert.ErrorContains(t, CheckArch(99, 0), "compute capability 99.0: build and run with a newer CUDA toolkit")
	if compiler() == "NVRTC 12.9" {
		assert.ErrorContains(t, CheckArch(11, 0),
			"NVRTC 12.9 cannot compile for compute capability 11.0: build and run with CUDA 13.0 or later")
	}
}

func TestDamagedCacheIsRebuilt(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	m := Module{File: "memory.cu"}
	want, compiled, err := Build(m, "sm_80")
	require.NoError(t, err)
	require.True(t, compiled)
	path := string(cacheEntry(newProgram(m, "sm_80")))

	for name, damage := range map[string]func([]byte) []byte{
		"empty":     func([]byte) []byte { return nil },
		"truncated": func(b []byte) []byte { return b[:len(b)/2] },
		"bit flip":  func(b []byte) []byte { b[len(b)/2] ^= 1; return b },
	} {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, damage(data), 0o600))
		for _, wantCompiled := range []bool{true, false} {
			got, compiled, err := Build(m, "sm_80")
			require.NoError(t, err, name)
			assert.Equal(t, wantCompiled, compiled, name)
			assert.Equal(t, want, got, name)
		}
	}
}

func TestUnwritableCacheIsNoError(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	t.Setenv("XDG_CACHE_HOME", file)
	cubin, compiled, err := Build(Module{File: "memory.cu"}, "sm_80")
	require.NoError(t, err)
	assert.True(t, compiled)
	assert.NotEmpty(t, cubin)
}
