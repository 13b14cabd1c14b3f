package main

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
)

//go:embed peer.py
var peerSource string

// peerSteps is few, since each takes seconds.
const peerSteps = 3

// transformers runs the workload in a Python process, and returns its steps after the warm-up.
func (s *settings) transformers(w workload, mode string, log io.Writer) (steps []phases, err error) {
	request, err := json.Marshal(struct {
		workload
		Device, Mode string
		Steps        int
	}{w, s.device, mode, warmUpSteps + min(s.steps, peerSteps)})
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(s.python, "-c", peerSource)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(request), log
	answer, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(answer, &steps)
	}
	if err != nil {
		return nil, fmt.Errorf("transformers, %s: %w", mode, err)
	}
	return steps[warmUpSteps:], nil
}
