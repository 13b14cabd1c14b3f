// Package train holds what every trainer shares, and supervised training.
//
// [Fit] teaches a model [Data], such as the chats or the corpus that package data reads.
// It is built from two parts, which package rl uses too, and which serve steps of your own:
//
//   - A [Loop] surrounds steps with a [Schedule]: the rate, evaluation, logs, checkpoints
//     and resuming, on any number of processes.
//   - A [Learner] and a [Scorer] run sequences through a model, in packed micro-batches.
//
// The package works on token ids. docs/train.md is its manual.
package train
