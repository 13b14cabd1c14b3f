// Package device holds the insides of ops.Device, for the packages that compute
// with one. Convert with device.Handle(d) and ops.Device(h).
package device

import (
	"sync"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
)

// Handle refers to a back end. The zero Handle is the CPU.
type Handle struct{ backend kernel.Backend }

var host = sync.OnceValue(func() kernel.Backend { return cpu.New() })

var bf16Host = sync.OnceValue(func() kernel.Backend { return cpu.NewBFloat16() })

// BFloat16CPU returns the one Handle for the CPU in bfloat16.
func BFloat16CPU() Handle { return Handle{bf16Host()} }

// Of returns a Handle for backend.
func Of(backend kernel.Backend) Handle { return Handle{backend} }

// Backend returns what h refers to.
func (h Handle) Backend() kernel.Backend {
	if h.backend == nil {
		return host()
	}
	return h.backend
}
