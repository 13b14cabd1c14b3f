package cpu

import (
	"iter"

	"github.com/logitless/logitless/internal/kernel"
)

// continuations yields the segments whose prefix is p.
func continuations(pieces []kernel.Piece, p kernel.Piece) iter.Seq[kernel.Piece] {
	return func(yield func(kernel.Piece) bool) {
		for next := p.Next; p.Position == 0 && next != 0; next = pieces[next].Next {
			if !yield(pieces[next]) {
				return
			}
		}
	}
}

// prompts returns the segments that have no prefix.
func prompts(pieces []kernel.Piece) (roots []kernel.Piece) {
	for _, p := range pieces {
		if p.Position == 0 {
			roots = append(roots, p)
		}
	}
	return roots
}

// family is a prompt and the segments that continue it, with room for a state as it passes through them.
type family struct {
	pieces      []kernel.Piece
	prompt      kernel.Piece
	state, kept []float32
}

// forwards steps through the prompt from zeros, and then through each completion from the state that it left.
func (f *family) forwards(step func(row int)) {
	clear(f.state)
	stepDown(f.prompt, step)
	copy(f.kept, f.state)
	for p := range continuations(f.pieces, f.prompt) {
		copy(f.state, f.kept)
		stepDown(p, step)
	}
}

// backwards steps back through each completion from zeros, and then through the prompt from the sum of their states.
func (f *family) backwards(e *engine[float32], step func(row int)) {
	clear(f.kept)
	for p := range continuations(f.pieces, f.prompt) {
		clear(f.state)
		stepUp(p, step)
		e.Add(f.kept, f.kept, f.state)
	}
	copy(f.state, f.kept)
	stepUp(f.prompt, step)
}

func stepDown(p kernel.Piece, step func(row int)) {
	for row := p.First; row < p.First+p.Len; row++ {
		step(int(row))
	}
}

func stepUp(p kernel.Piece, step func(row int)) {
	for row := p.First + p.Len - 1; row >= p.First; row-- {
		step(int(row))
	}
}
