package main

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"runtime"
)

//go:embed peer.py
var peerSource string

// peerSteps is few, since each takes seconds.
const peerSteps = 3

// transformers runs the workload in a Python process, and returns its steps after the warm-up.
func (s *settings) transformers(w workload, mode string, log io.Writer) (steps []phases, err error) {
	warmUp := warmUpSteps
	if s.device == "cpu" && mode != "compiled" {
		warmUp = 1
	}
	request, err := json.Marshal(struct {
		workload
		Device, Mode   string
		Steps, Threads int
		BFloat16       bool
	}{w, s.device, mode, warmUp + min(s.steps, peerSteps), runtime.GOMAXPROCS(0), s.bfloat16()})
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(s.python, "-c", peerSource)
	if s.device == "cpu" {
		cmd.Env = append(cmd.Environ(), "THP_MEM_ALLOC_ENABLE=1") // huge pages, without which PyTorch is slower
	}
	cmd.Stdin = bytes.NewReader(request)
	cmd.Stderr = log
	answer, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(answer, &steps)
	}
	if err != nil {
		return nil, fmt.Errorf("transformers, %s: %w", mode, err)
	}
	return steps[warmUp:], nil
}
