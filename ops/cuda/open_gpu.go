//go:build gpu

package cuda

import (
	"github.com/logitless/logitless/internal/cuda"
	"github.com/logitless/logitless/internal/kernel"
)

func open(cfg Config, operandType kernel.DType) (kernel.Backend, error) {
	return cuda.Open(cuda.Config{Ordinal: cfg.Ordinal, OperandType: operandType, Portable: cfg.Portable})
}
