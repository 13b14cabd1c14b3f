package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"sync"
)

// job tells a peer what to compute.
type job struct {
	Kind    kind
	N, H, V int
	Frozen  bool
	Model   modelShape
}

// request is one line to a peer. Do is hello, warm, load, turn or finish.
type request struct {
	Do      string
	Job     job
	Seconds float64
}

// answer is one line from a peer.
type answer struct {
	findings
	Failure     string
	Seconds     []float64
	BLAS, About string
}

// process is a running peer.
type process struct {
	cmd      *exec.Cmd
	requests *json.Encoder
	answers  *json.Decoder

	stopping sync.Once
	why      error
}

func start(cmd *exec.Cmd) (*process, error) {
	in, errIn := cmd.StdinPipe()
	out, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &process{cmd: cmd, requests: json.NewEncoder(in), answers: json.NewDecoder(out)}, nil
}

func (p *process) ask(r request) (a answer, err error) {
	if err = p.requests.Encode(r); err == nil {
		err = p.answers.Decode(&a)
	}
	switch {
	case errors.Is(err, io.EOF):
		return a, p.stop(fmt.Errorf("%s has exited", p.cmd.Path))
	case err != nil:
		return a, p.stop(fmt.Errorf("%s: %w", p.cmd.Path, err))
	case a.Failure != "":
		return a, errors.New(a.Failure)
	}
	return a, nil
}

// stop ends the process, and returns the first reason that was given for it.
func (p *process) stop(why error) error {
	p.stopping.Do(func() {
		p.why = why
		// Either fails if the process has exited or been killed, which is all that is wanted.
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
	})
	return p.why
}

// enter loads a job, and returns it as a contender.
func (p *process) enter(j job) (*contender, error) {
	if _, err := p.ask(request{Do: "load", Job: j}); err != nil {
		return nil, err
	}
	return &contender{
		turn: func() ([]float64, error) {
			a, err := p.ask(request{Do: "turn", Seconds: turnLength.Seconds()})
			return a.Seconds, err
		},
		finish: func() (findings, error) {
			a, err := p.ask(request{Do: "finish"})
			return a.findings, err
		},
	}, nil
}
