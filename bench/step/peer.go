package main

import (
	"fmt"
	"io"
	"runtime"

	"github.com/logitless/logitless/bench/internal/peer"
)

// peerSteps is few, since each takes seconds.
const peerSteps = 3

// peerRequest is what step.py is told.
type peerRequest struct {
	workload
	Device, Mode   string
	Steps, Threads int
	BFloat16       bool
}

// transformers runs the workload in a Python process, and returns its steps after the warm-up.
func (s *settings) transformers(w workload, mode string, log io.Writer) ([]phases, error) {
	warmUp := warmUpSteps
	if s.device == "cpu" && mode != "compiled" {
		warmUp = 1
	}
	program := peer.Program{Python: s.python, Name: "step.py", Log: log}
	if s.device == "cpu" {
		program.Environment = []string{"THP_MEM_ALLOC_ENABLE=1"} // huge pages, without which PyTorch is slower
	}
	request := peerRequest{w, s.device, mode, warmUp + min(s.steps, peerSteps), runtime.GOMAXPROCS(0), s.bfloat16()}
	freeMemory() // the peer needs what our model took
	steps, err := peer.Ask[[]phases](program, request)
	if err != nil {
		return nil, fmt.Errorf("transformers, %s: %w", mode, err)
	}
	return steps[warmUp:], nil
}
