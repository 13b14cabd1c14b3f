//go:build !gpu || !nccl

package nccl

import (
	"errors"
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
)

func newCommunicator(kernel.Backend) (communicator, error) {
	return nil, fmt.Errorf("%w: this program was built without NCCL: "+
		"install it and build with -tags gpu,nccl, as docs/distributed.md describes", errors.ErrUnsupported)
}
