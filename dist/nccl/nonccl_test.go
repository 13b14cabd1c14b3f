//go:build !gpu || !nccl

package nccl_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/dist/nccl"
	"github.com/logitless/logitless/ops"
)

func TestOpenSaysHowToBuild(t *testing.T) {
	_, err := nccl.Open(dist.Alone(), ops.Device{})
	require.ErrorContains(t, err, "-tags gpu,nccl")
}
