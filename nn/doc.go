// Package nn puts a model to use: it holds the weights, and has the optimiser, the
// sampler and the checkpoints that training needs. It computes in float32, with
// bfloat16 products on a device that has them.
//
// [Load] reads a published model, [Build] makes one that is written with package
// layer, and [New] makes a Llama.
//
// A [Model] owns its parameters and lends them to any number of graphs, so one
// update by an [Optimizer] reaches the training graph, the scoring graph and the
// [Generator] alike. A step is:
//
//	for each micro-batch: set the inputs, ops.Run, Optimizer.Accumulate
//	Optimizer.Step
//
// Choose what trains first, with [Model.Freeze], [Model.AddParameter] or
// [Model.AddLoRA]. Graphs and optimisers from before such a change are refused.
//
// Graphs and generators of one model may run at once, but not during a Step or
// any other change to the model.
package nn
