// Package reward scores completions for package rl: by a built-in rule that compares each
// with its task's answer, or by asking another program.
//
// [Parse] turns a list such as "final-answer,contains=0.2" into rewards, and [Check] refuses a
// task that they could never pay for. [Start] runs a program, which may be in any language.
// [Open] does all of that at once. [SameAnswer] compares mathematical answers by their meaning.
// docs/rewards.md has the rules and the programs' protocols.
package reward
