package grpo

import (
	"fmt"
	"slices"
)

// Shifted is a batch of padded rows, ready for a model: position t of Inputs
// predicts position t of Targets. Each is [B,T] in row-major order.
type Shifted struct {
	Inputs, Targets []int
	Mask            []bool
}

// CompletionMask shifts rows of T+1 ids, each a prompt followed by a completion
// and any padding. The mask covers the predictions from the first token of the
// completion through its first stop token, even if padding has the same id.
//
// For prompts and completions that are not padded yet, see [Feed.Set].
func CompletionMask(ids [][]int, promptLengths []int, stop ...int) (Shifted, error) {
	var s Shifted
	if len(promptLengths) != len(ids) {
		return s, fmt.Errorf("CompletionMask: %d prompt lengths for %d rows", len(promptLengths), len(ids))
	}
	for i, row := range ids {
		prompt := promptLengths[i]
		if len(row) != len(ids[0]) {
			return Shifted{}, fmt.Errorf("CompletionMask: row %d has %d ids, but row 0 has %d", i, len(row), len(ids[0]))
		}
		if prompt < 1 || prompt > len(row) {
			return Shifted{}, fmt.Errorf("CompletionMask: row %d has a prompt of %d ids, want 1 to %d", i, prompt, len(row))
		}
		s.Inputs = append(s.Inputs, row[:len(row)-1]...)
		s.Targets = append(s.Targets, row[1:]...)
		stopped := false
		for t := 1; t < len(row); t++ {
			s.Mask = append(s.Mask, t >= prompt && !stopped)
			stopped = stopped || t >= prompt && slices.Contains(stop, row[t])
		}
	}
	return s, nil
}
