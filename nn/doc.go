// Package nn is a decoder in the Llama layout, with the optimiser, the sampler and
// the checkpoints that training one needs. It computes in float32, with bfloat16
// products on a device that has them.
//
// A [Model] owns its parameters and lends them to any number of graphs, so one
// update by [AdamW] reaches the training graph, the scoring graph and the
// [Generator] alike. A step is:
//
//	for each micro-batch: set the inputs, ops.Run, AdamW.Accumulate
//	AdamW.Step
//
// Graphs and generators of one model may run at once, but not during a Step.
package nn
