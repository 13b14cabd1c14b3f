package decode

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/logitless/logitless/internal/kernel"
)

// Request is a valid nn.Request with its defaults filled in, whose MaxTokens fits the context.
type Request struct {
	Prompt    []int
	Seeds     []int64
	MaxTokens int
	Drawn     int

	Temperature, TopP float64
	TopK              int
	Candidates        []int

	Stop      []int
	StopTexts []string
	Decode    func(tokens []int) string
	OnToken   func(completion, token int)

	Pause  bool
	Resume *Paused
}

// longest returns the most tokens that a state of r holds. A completion's last is never fed back.
func (r *Request) longest() int { return len(r.Prompt) + r.MaxTokens - 1 }

// Completion is an nn.Completion.
type Completion struct {
	Tokens   []int
	LogProbs []float64
	Stopped  bool
	StopText string
	Paused   *Paused
}

// Paused is the state of a sequence that has ended, kept for a later request.
type Paused struct {
	engine   *Engine
	released atomic.Bool

	// These are the engine's.
	tokens []int
	state  state
}

// Release lets the engine have the state back. Any goroutine may call it.
func (p *Paused) Release() { p.released.Store(true) }

// call is the requests of one caller, which end together.
type call struct {
	ctx      context.Context
	requests []Request
	tokens   int // that they can reach, in all
	longest  int // the request that can reach the most

	completions []Completion
	sequences   []*sequence
	left        int // sequences that have not ended
	err         error
	done        chan struct{}
}

func newCall(ctx context.Context, requests []Request) *call {
	c := &call{ctx: ctx, requests: requests, done: make(chan struct{})}
	for i, r := range requests {
		c.left += len(r.Seeds)
		c.tokens += r.longest()
		if r.longest() > requests[c.longest].longest() {
			c.longest = i
		}
	}
	c.completions = make([]Completion, c.left)
	c.sequences = make([]*sequence, 0, c.left)
	for i := range requests {
		r := &requests[i]
		siblings := c.sequences[len(c.sequences):][:len(r.Seeds)]
		for _, seed := range r.Seeds {
			index := len(c.sequences)
			c.sequences = append(c.sequences, &sequence{
				Completion: &c.completions[index], request: r, call: c, siblings: siblings,
				index: index, key: int64(kernel.KeyOf(seed)) + int64(r.Drawn),
			})
		}
	}
	return c
}

// sequence is a completion under way.
type sequence struct {
	*Completion
	request  *Request
	call     *call
	siblings []*sequence // all those of its request
	index    int         // in the call's result
	key      int64       // its token t is drawn with the seed key+t

	phase phase
	state state
	drawn int // tokens, with any that has not arrived yet
	row   int // of its token in the latest draw
}

type phase uint8

const (
	waiting  phase = iota
	running        // it gets a token in every step
	arriving       // its last token is being drawn
	ended
)

func (s *sequence) length() int { return len(s.request.Prompt) + s.drawn }

// text returns the prompt and the tokens that have arrived.
func (s *sequence) text() []int { return slices.Concat(s.request.Prompt, s.Tokens) }

// ahead returns the length of its state after so many more steps, of which there is at least one.
func (s *sequence) ahead(steps int) int { return min(s.length()+steps-1, s.request.longest()) }

// add appends a token, and notes whether it ends the completion. The request's functions cannot end the process.
func (s *sequence) add(token int, logProb float64) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("OnToken or Decode has panicked: %v", p)
		}
	}()
	s.Tokens = append(s.Tokens, token)
	s.LogProbs = append(s.LogProbs, logProb)
	s.Stopped = slices.Contains(s.request.Stop, token)
	if !s.Stopped && len(s.request.StopTexts) > 0 {
		s.StopText = s.findStopText()
		s.Stopped = s.StopText != ""
	}
	if s.request.OnToken != nil {
		s.request.OnToken(s.index, token)
	}
	return nil
}

// findStopText returns the stop text that the latest token has completed, or "". It decodes only
// the end of the completion, so that a token's cost does not grow with the length.
func (s *sequence) findStopText() string {
	// The latest token may go on after a stop text, and the first of a tail may decode otherwise on its own.
	const slack = 8
	r := s.request
	reach := len(slices.MaxFunc(r.StopTexts, func(a, b string) int { return len(a) - len(b) })) + slack
	reach += len(r.Decode(s.tail(1)))
	text := r.Decode(s.tail(slack))
	for n := slack; len(text) < reach && n < r.Drawn+len(s.Tokens); n *= 2 {
		text = r.Decode(s.tail(2 * n))
	}
	for _, stop := range r.StopTexts {
		if strings.Contains(text, stop) {
			return stop
		}
	}
	return ""
}

// tail returns the last n tokens of the completion, or all. Those that the request says were Drawn count.
func (s *sequence) tail(n int) []int {
	r := s.request
	own := min(n, len(s.Tokens))
	earlier := min(n-own, r.Drawn)
	return slices.Concat(r.Prompt[len(r.Prompt)-earlier:], s.Tokens[len(s.Tokens)-own:])
}
