//go:build !gpu || !nccl

package nccl

import (
	"errors"

	"github.com/logitless/logitless/internal/kernel"
)

var errNotBuilt = errors.New("this program was built without NCCL: install it and build with -tags gpu,nccl, as docs/distributed.md describes")

type communicator struct{}

func newID(kernel.Backend, int) ([]byte, error) { return nil, errNotBuilt }

func connect(kernel.Backend, []byte, int, int) (*communicator, error) { return nil, errNotBuilt }

func (*communicator) sum(kernel.Buffer) error { return errNotBuilt }
func (*communicator) close() error            { return errNotBuilt }
