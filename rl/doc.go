// Package rl trains a language model by reinforcement learning, with GRPO, CISPO
// and their relatives. It samples a group of completions for each prompt, scores
// them with your rewards, and moves the model towards the better ones of each group.
//
// A [Trainer] works at three levels, each made of the one below:
//
//   - [Trainer.Run] is a whole experiment, with evaluation, logs and checkpoints.
//   - [Trainer.Step] samples, scores and updates once, in a loop of your own.
//   - [Trainer.Update] learns from groups that you have sampled and scored yourself.
//
// The package works on token ids. docs/rl.md is its manual.
package rl
