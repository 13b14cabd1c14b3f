//go:build !gpu

package cuda

import (
	"errors"

	"github.com/logitless/logitless/internal/kernel"
)

func open(Config, kernel.DType) (kernel.Backend, error) {
	return nil, errors.New("cuda: this program was built without GPU support: " +
		"install CUDA 12 or 13 and build with -tags gpu, as docs/cuda.md describes")
}
