// Package data turns the files that data sets are published in into what the trainers take.
//
// [Read] gives the rows of JSON Lines, JSON, CSV, TSV and Parquet files. An [Encoder] makes of them the masked
// sequences of supervised training, or the tasks of reinforcement learning and evaluation. [OpenCorpus] encodes plain
// documents, of any size, for pretraining. A row that cannot be used as it is gives an error with its file and line.
//
// See docs/data.md for the layouts, the formats and the limits.
package data
