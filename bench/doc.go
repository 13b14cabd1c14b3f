// Bench times the ops on a head, and whole training steps, beside their floors
// and PyTorch. It prints Markdown.
//
//	go run ./bench -python openblas/bin/python -python mkl/bin/python
//	go run ./bench -tables threads -threads 1,2,4,8,16
//	go run -tags gpu ./bench -device cuda -python python3 -fused liger,cce,trl
//
// # Timing
//
// Ours runs as a user's would: a Gorgonia graph on resident, random operands,
// through ops.Run and then Device.Sync. Within a row, ours, the floor and the
// peers take turns, and each time is the median of all the calls in those turns.
// Each peer is a Python process with as many threads as ours. All compiling ends
// before the first timing starts. Our times include bringing the results per row
// to the host, but for candidate logits; PyTorch's stay on the device.
//
// -fused adds Liger (pip install liger-kernel), Cut Cross-Entropy (pip install
// cut-cross-entropy) and the fused head of TRL 1.20 or later. Liger gets chunks of about
// 1 GiB in place of its slower default. Cut Cross-Entropy keeps its default of skipping
// small terms of the gradient, and TRL has the chunks that its trainers give it.
//
// A product is 2·N·H·V operations. The floor is the stated number of them: bare
// cuBLAS calls on a GPU, and the peak rate of multiply-adds on a CPU, where a
// few rows are bound by reading the weight instead.
//
// Workspace is peak memory beyond inputs, results and gradients.
//
// # Batches
//
// Hidden states are standard normal and logits have a deviation of 1. That is a
// flat distribution, the hardest for top-p.
//
// In the dense batch every row has an advantage, and a ratio so near 1 that none
// is clipped or skipped. The rollout batch is 64 sequences in groups of 8. A
// quarter of each is prompt, the completions take from 1/8 to all of the rest, and
// 3 groups have equal rewards: 42% of its rows are live and 26% have a gradient.
// PyTorch is handed the live rows only. Distill's teacher has twice the student's logits.
//
// # Errors
//
// Errors are against float64 on the same operands, after any rounding to
// bfloat16, for a sample of rows. The first is the largest absolute error of a
// result. The second is that of a gradient, relative to its largest sampled
// element. For ours it also covers a sample of the weight's rows, whose reference
// takes each row's logsumexp from the no-grad pass. Distill has only the error of
// the hidden states' gradient.
package main
