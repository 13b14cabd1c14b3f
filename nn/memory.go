package nn

import "github.com/logitless/logitless/internal/hostmem"

// HostMemory returns the bytes that this process may use at most: the machine's memory
// and swap, or a lower limit set by ulimit or a container. It is [math.MaxInt64] on
// systems other than Linux and macOS. Weights, optimisers and graphs that would go
// beyond it are refused with an error.
func HostMemory() int64 { return hostmem.Limit() }
