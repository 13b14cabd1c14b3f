// Package ops has Gorgonia ops that go from a language model's hidden states
// straight to a few numbers per row, without building the [N,V] logits.
//
// # Shapes and types
//
// H is the hidden size, V the vocabulary and K a number of candidates. Hidden
// states are [...,H], with any leading axes; targets, masks and results are
// [...]. So pass [B,T,H] as it is, without a Reshape.
//
// Float nodes are Float32 or Float64. Ids and seeds are Int, Int32 or Int64. A
// mask is any of these or Bool, and keeps the rows where it is not zero. A
// masked row is never read, costs nothing and gives 0. Row t is scored against
// targets[t], with no shift.
//
// # Running
//
// Differentiate with [gorgonia.Grad], run a TapeMachine with [Run] and read
// results with [Values]. An op refills its result on each run, so a graph runs on
// one machine at a time; separate graphs may run at once. Call [Check] once on a
// graph that also has Gorgonia's own ops: docs/gorgonia.md lists their traps.
//
// # Devices
//
// An op runs where its operands live, or where [WithDevice] says. Results per row come to
// the host, where stock ops can use them, unless [WithDeviceResult] is given.
package ops
