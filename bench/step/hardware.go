package main

import (
	"cmp"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/logitless/logitless/internal/cpu"
	handle "github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/hostmem"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

func (s *settings) openCPU() (ops.Device, error) {
	stored := kernel.Float32
	if s.bfloat16() {
		stored = kernel.BFloat16
	}
	backend, err := cpu.NewVariant(cmp.Or(s.kernel, cpu.Variants(stored)[0]), stored)
	return ops.Device(handle.Of(backend)), err
}

// rates are the most bytes and operations a second.
type rates struct{ bandwidth, operations float64 }

// peakBandwidth returns the rate that the flags give a GPU, or measures that of the CPU.
func (s *settings) peakBandwidth(w workload) (rate float64) {
	if s.device == "cuda" {
		return s.bandwidth
	}
	data := make([]float32, int(max(s.weightBytes(w), 1<<20))/4)
	hostmem.PreferHugePages(kernel.Host(data).Bytes())
	for i := range data {
		data[i] = 1 // or all its pages would be one
	}
	for range 3 {
		rate = max(rate, cpu.New().Bandwidth(data))
	}
	return rate
}

// peakOperations is its like, and takes a nanosecond for each weight.
func (s *settings) peakOperations(w workload) float64 {
	if s.device == "cuda" {
		return s.rate
	}
	return cpu.New().PeakFLOPS(time.Duration(w.weights()))
}

func (s *settings) limit(work tally, r rates) phases {
	weights := work.weights()
	bytes := s.weightBytes(work.workload)
	p := phases{Generate: work.positions * bytes / r.bandwidth, Positions: work.positions, Tokens: work.tokens}
	trained := weights * work.trained
	if s.device == "cpu" {
		prompts := float64(work.Prompts * work.PromptTokens)
		head := float64(work.Model.Vocab * work.Model.Hidden)
		p.Generate = max(p.Generate, 2*weights*work.tokens/r.operations) + 2*(weights-head)*prompts/r.operations
		trained -= head * prompts
	}
	p.Train = 4 * trained / r.operations
	p.Bytes = bytes
	if work.Rank == 0 {
		p.Train = 6 * trained / r.operations
		p.Optimize = 30 * weights / r.bandwidth
		p.Bytes = 16 * weights
		if s.bfloat16() {
			p.Bytes += bytes
		}
	}
	p.Step = p.Generate + p.Train + p.Optimize
	return p
}

// memory returns what a GPU holds, or the peak of this process since resetPeakMemory.
func (s *settings) memory(on device) float64 {
	if s.device == "cuda" {
		return float64(on.Stats().InUse)
	}
	status, _ := os.ReadFile("/proc/self/status") // other systems get 0
	var kibibytes float64
	if match := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status); match != nil {
		kibibytes, _ = strconv.ParseFloat(string(match[1]), 64) // it is digits
	}
	return 1024 * kibibytes
}

// freeMemory collects several times, since cleanups and pools hold a model's memory for two.
func freeMemory() {
	for range 4 {
		debug.FreeOSMemory()
	}
}

func resetPeakMemory() {
	freeMemory()
	_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // where this fails, the peak is that of all rows so far
}
