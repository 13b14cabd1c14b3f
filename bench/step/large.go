package main

import "github.com/logitless/logitless/bench/internal/whole"

const largeModelRow, largeModelTokens = "llama8b", 8192

// largeModelStep times supervised steps with LoRA, on one batch.
func largeModelStep(on device, steps int, r *report) error {
	llama := shape(128256, 4096, 14336, 32, 32, 8)
	llama.TiedHead = false
	model, err := whole.Build(llama, 16, on.Device)
	if err != nil {
		return err
	}
	model.SetRecompute(true)
	s, err := whole.NewSupervised(model, 1, largeModelTokens)
	if err != nil {
		return err
	}
	times := make([]float64, 1+steps)
	for i := range times {
		if times[i], err = whole.Timed(s.Step); err != nil {
			return err
		}
	}
	seconds := whole.Median(times[1:])
	gibibytes := float64(on.Stats().InUse) / (1 << 30)
	r.note("%s: a LoRA step on %d tokens takes %.0f ms (%.0f tokens a second) in %.1f GiB; "+
		"the loss goes from %.2f to %.2f.",
		largeModelRow, largeModelTokens, 1e3*seconds, largeModelTokens/seconds, gibibytes, s.Losses[0], s.Losses[steps])
	return nil
}
