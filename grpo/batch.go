package grpo

import (
	"cmp"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/ops"
)

// Batch holds the inputs of a loss, none of which gets a gradient. [NewFeed]
// makes one. Nodes of shape [B] throughout mean T = 1, unless the batch has
// SequenceIDs. Nothing else is read where the mask is zero.
type Batch struct {
	Targets, Mask *ops.Node // [B,T]; a nil Mask keeps every position
	Advantages    *ops.Node // [B] or [B,T]
	OldLogProbs   *ops.Node // [B,T]; nil means on-policy
	RefLogProbs   *ops.Node // [B,T]; needed when Beta > 0
	Weights       *ops.Node // [B,T] or [B]; optional sampler correction, see SamplerWeights
	Normalizer    *ops.Node // scalar; optional divisor of the whole step, see Config.Normalizer

	// PromptTokens, [B] or [B,T], is needed for PromptMean. It counts the unmasked tokens of
	// all completions of a sequence's prompt, those in other micro-batches too.
	PromptTokens *ops.Node

	// SequenceIDs, if set, makes the batch packed: it numbers each position's
	// sequence from 0, and every node but the Normalizer has its shape, usually [N].
	// The numbers never fall from one unmasked position to the next, and a masked
	// position may have a negative one. The largest, plus 1, takes the place of B.
	SequenceIDs *ops.Node
}

// check tests the nodes against shape, which is [B,T] or [B].
func (b Batch) check(shape tensor.Shape) error {
	if len(shape) != 1 && len(shape) != 2 {
		return fmt.Errorf("the batch has shape %v, want (B, T) or (B)", shape)
	}
	shapes := []tensor.Shape{shape[:1], shape}
	if b.SequenceIDs != nil {
		shapes = shapes[1:]
	}
	return cmp.Or(
		graph.CheckOptional("Batch.SequenceIDs", b.SequenceIDs, graph.Integers, shape),
		graph.CheckOptional("Batch.Targets", b.Targets, graph.Integers, shape),
		graph.CheckOptional("Batch.Mask", b.Mask, graph.Masks, shape),
		graph.CheckNode("Batch.Advantages", b.Advantages, graph.Floats, shapes...),
		graph.CheckOptional("Batch.OldLogProbs", b.OldLogProbs, graph.Floats, shape),
		graph.CheckOptional("Batch.RefLogProbs", b.RefLogProbs, graph.Floats, shape),
		graph.CheckOptional("Batch.Weights", b.Weights, graph.Floats, shapes...),
		graph.CheckOptional("Batch.PromptTokens", b.PromptTokens, graph.Floats, shapes...),
		graph.CheckOptional("Batch.Normalizer", b.Normalizer, graph.Numbers, tensor.ScalarShape()),
	)
}
