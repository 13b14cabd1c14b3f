//go:build gpu

package testenv

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/ops/cuda"
)

var gpuDevices = sync.OnceValues(func() (envs []Env, err error) {
	for _, path := range []struct {
		name string
		cfg  cuda.Config
	}{
		{"cuda-bfloat16", cuda.Config{}},
		{"cuda-bfloat16-portable", cuda.Config{Portable: true}},
		{"cuda-float32", cuda.Config{Precision: cuda.Float32}},
	} {
		d, err := cuda.Open(path.cfg)
		if err != nil {
			return nil, err
		}
		envs = append(envs, envOf(path.name, device.Handle(d).Backend()))
	}
	return envs, nil
})

// devices fails, and never skips, without a GPU.
func devices(t testing.TB) []Env {
	envs, err := gpuDevices()
	require.NoError(t, err)
	return envs
}
