package grpo

import (
	"cmp"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/ops"
)

// Batch holds the inputs of a loss, none of which gets a gradient. [NewFeed]
// makes one. Nodes of shape [B] throughout mean T = 1. Nothing is read where the
// mask is zero.
type Batch struct {
	Targets, Mask *ops.Node // [B,T]; a nil Mask keeps every position
	Advantages    *ops.Node // [B] or [B,T]
	OldLogProbs   *ops.Node // [B,T]; nil means on-policy
	RefLogProbs   *ops.Node // [B,T]; needed when Beta > 0
	Weights       *ops.Node // [B,T] or [B]; optional sampler correction, see SamplerWeights
	Normalizer    *ops.Node // scalar; optional divisor of the whole step, see Config.Normalizer
}

// check tests the nodes against shape, which is [B,T] or [B].
func (b Batch) check(shape tensor.Shape) error {
	if len(shape) != 1 && len(shape) != 2 {
		return fmt.Errorf("the batch has shape %v, want (B, T) or (B)", shape)
	}
	return cmp.Or(
		graph.CheckOptional("Batch.Targets", b.Targets, graph.Integers, shape),
		graph.CheckOptional("Batch.Mask", b.Mask, graph.Masks, shape),
		graph.CheckNode("Batch.Advantages", b.Advantages, graph.Floats, shape[:1], shape),
		graph.CheckOptional("Batch.OldLogProbs", b.OldLogProbs, graph.Floats, shape),
		graph.CheckOptional("Batch.RefLogProbs", b.RefLogProbs, graph.Floats, shape),
		graph.CheckOptional("Batch.Weights", b.Weights, graph.Floats, shape[:1], shape),
		graph.CheckOptional("Batch.Normalizer", b.Normalizer, graph.Numbers, tensor.ScalarShape()),
	)
}
