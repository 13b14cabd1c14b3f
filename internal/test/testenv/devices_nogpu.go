//go:build !gpu

package testenv

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
)

var cpuDevices = sync.OnceValues(func() (envs []Env, err error) {
	for _, name := range cpu.Variants(kernel.Float32) {
		backend, err := cpu.NewVariant(name, kernel.Float32)
		if err != nil {
			return nil, err
		}
		envs = append(envs, envOf(name, backend))
	}
	envs = append(envs, envOf("bfloat16", cpu.NewBFloat16()))
	for _, name := range cpu.Variants(kernel.BFloat16)[1:] {
		backend, err := cpu.NewVariant(name, kernel.BFloat16)
		if err != nil {
			return nil, err
		}
		if Long() {
			envs = append(envs, envOf("bfloat16-"+name, backend))
		}
	}
	return append(envs, Pretend()), nil
})

func devices(t testing.TB) []Env {
	envs, err := cpuDevices()
	require.NoError(t, err)
	return envs
}
