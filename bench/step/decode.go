package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/logitless/logitless/bench/internal/whole"
	"github.com/logitless/logitless/nn"
)

// decode adds a row for each number of sequences. The contenders take turns.
func (s *settings) decode(w workload, on device, r *report) error {
	model, err := whole.Build(w.Model, w.Rank, on.Device)
	if err != nil {
		return err
	}
	peer, err := s.newLlama(w)
	if err != nil {
		return err
	}
	defer peer.close()
	for _, sequences := range s.sequences {
		var ours, theirs, reading, multiplying []float64
		for range s.steps {
			seconds, err := w.position(model, sequences)
			if err != nil {
				return err
			}
			rate := rates{s.peakBandwidth(w), s.peakOperations(w)}
			ours = append(ours, seconds)
			reading = append(reading, s.weightBytes(w)/rate.bandwidth)
			multiplying = append(multiplying, 2*w.weights()*float64(sequences)/rate.operations)
			if peer != nil {
				if seconds, err = peer.position(sequences); err != nil {
					return err
				}
				theirs = append(theirs, seconds)
			}
		}
		ms := func(seconds []float64) string {
			if seconds == nil {
				return "–"
			}
			return fmt.Sprintf("%.2f", 1e3*whole.Median(seconds))
		}
		r.printf("| %s | %d | %s | %s | %s | %s |\n", w.Name+r.suffix, sequences, ms(ours), ms(theirs), ms(reading),
			ms(multiplying))
	}
	r.note("%s: the path is %s.", w.Name, on.Stats().Kernel)
	return nil
}

// position returns the mean seconds of those after the first token, which ends the prompts.
func (w workload) position(model *nn.Model, sequences int) (float64, error) {
	var start time.Time
	cfg := nn.GeneratorConfig{MaxTokens: 1 + w.MaxTokens, Temperature: 1, OnToken: func(int, int) {
		if start.IsZero() {
			start = time.Now()
		}
	}}
	generator, err := nn.NewGenerator(model, cfg)
	if err != nil {
		return 0, err
	}
	defer generator.Release()
	random := rand.New(rand.NewPCG(0, 0))
	requests := make([]nn.Request, sequences)
	for i := range requests {
		requests[i] = nn.Request{Prompt: whole.IDs(random, w.PromptTokens, w.Model.Vocab), Seeds: []int64{int64(i)}}
	}
	_, err = generator.Generate(requests)
	return time.Since(start).Seconds() / float64(w.MaxTokens), err
}
