// Package engine holds the benchmarks of the generator as an engine: episodes, many callers, and a lag.
// Each does the same work in two ways, and reports the ratio of their speeds.
//
//	go test ./bench/engine -bench . -benchtime 3x
//	go test -tags gpu ./bench/engine -bench . -benchtime 8x
//
// The weights are random. On a GPU they have the shape of Qwen2.5-1.5B, and on the CPU that of a toy model.
package engine
