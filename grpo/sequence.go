package grpo

import "slices"

// Sequence is one prompt with one sampled completion.
type Sequence struct {
	Prompt     []int // not empty
	Completion []int // through its stop token, if it has one
	Advantage  float64

	// These have one entry for each token of the completion. Those that the
	// Layout lacks are not read.
	Advantages  []float64 // optional, in place of Advantage
	OldLogProbs []float64
	RefLogProbs []float64
	Weights     []float64

	// Mask is optional. A token whose entry is false, such as one of a tool's
	// answer, is only context: it has no loss, no KL term and no part in a divisor.
	Mask []bool

	PromptTokens int   // as Batch.PromptTokens, if the Layout has them
	Candidates   []int // the tokens that the completion was chosen among, if the Layout has room for them
}

// CountTokens returns the number of unmasked completion tokens, for [Config.Normalizer].
func CountTokens(sequences []Sequence) (tokens int) {
	for _, s := range sequences {
		tokens += len(s.Completion)
		for _, kept := range s.Mask {
			if !kept {
				tokens--
			}
		}
	}
	return tokens
}

// CountRows returns the Layout.Rows that sequences fill in a packed [Feed].
func CountRows(sequences []Sequence) (rows int) {
	for i, s := range sequences {
		rows += s.completionRows()
		if !repeatsPrompt(sequences, i) {
			rows += s.promptRows()
		}
	}
	return rows
}

// Pack cuts sequences, in their order, into micro-batches of at most so many packed
// rows. A sequence that needs more than that is a micro-batch by itself.
func Pack(sequences []Sequence, rows int) (batches [][]Sequence) {
	for len(sequences) > 0 {
		n := 1
		used := CountRows(sequences[:1])
		for ; n < len(sequences); n++ {
			used += sequences[n].completionRows()
			if !repeatsPrompt(sequences, n) {
				used += sequences[n].promptRows()
			}
			if used > rows {
				break
			}
		}
		batches = append(batches, sequences[:n:n])
		sequences = sequences[n:]
	}
	return batches
}

// promptRows leaves out the prompt's last token. That predicts the first of the
// completion, so each completion has a row of its own for it.
func (s Sequence) promptRows() int { return max(len(s.Prompt)-1, 0) }

// completionRows gives an empty completion a masked row, so that it has a sequence id.
func (s Sequence) completionRows() int { return max(len(s.Completion), 1) }

func repeatsPrompt(sequences []Sequence, i int) bool {
	return i > 0 && slices.Equal(sequences[i].Prompt, sequences[i-1].Prompt)
}

func (s Sequence) promptTokens() []float64 {
	return slices.Repeat([]float64{float64(s.PromptTokens)}, len(s.Completion))
}

func (s Sequence) advantages() []float64 {
	if s.Advantages != nil {
		return s.Advantages
	}
	return slices.Repeat([]float64{s.Advantage}, len(s.Completion))
}
