package nn

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/program"
	"github.com/logitless/logitless/internal/room"
)

// ScoreRequest asks how likely each of some Choices is after a Prompt, which is encoded once for them.
// Without choices it asks for the prompt itself, from its second token on.
type ScoreRequest struct {
	Prompt  []int
	Choices [][]int
}

// Score is how likely a model finds some tokens.
type Score struct {
	LogProbs []float64 // of each token, at temperature 1
	Sum      float64
}

// Score returns the scores of all requests, in the order of their choices. They have the bits
// that generation and training give. Any number of goroutines may call it at once.
func (m *Model) Score(ctx context.Context, requests []ScoreRequest) ([]Score, error) {
	scores, err := m.score(ctx, requests)
	return scores, graph.Fail("Model.Score", err)
}

func (m *Model) score(ctx context.Context, requests []ScoreRequest) ([]Score, error) {
	if m == nil || m.store == nil {
		return nil, errNoModel
	}
	defer m.store.Hold()()
	if err := m.checkLanguageModel(); err != nil {
		return nil, err
	}
	var texts []scoredText
	for i, r := range requests {
		if err := r.check(&m.cfg); err != nil {
			return nil, fmt.Errorf("request %d: %w", i, err)
		}
		texts = append(texts, r.texts(i)...)
	}
	s := scorer{model: m, memory: kernel.Allocator{Memory: m.store.Backend}}
	defer s.release()
	if err := s.reserve(texts); err != nil {
		return nil, err
	}
	scores := make([]Score, 0, len(texts))
	for len(scores) < len(texts) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		more, err := s.scoreFirst(texts[len(scores):])
		if err != nil {
			return nil, err
		}
		scores = append(scores, more...)
	}
	return scores, nil
}

func (r ScoreRequest) check(c *Config) error {
	if len(r.Prompt) == 0 {
		return fmt.Errorf("its prompt has no tokens, want 1 to %d", c.Context)
	}
	if err := c.checkTokens("its prompt", r.Prompt); err != nil {
		return err
	}
	for j, choice := range r.Choices {
		if err := c.checkTokens(fmt.Sprint("choice ", j), choice); err != nil {
			return err
		}
	}
	for _, t := range r.texts(0) {
		if t.rows() > c.Context {
			return fmt.Errorf("a text of %d tokens is too long for the context of %d", t.rows()+1, c.Context)
		}
	}
	return nil
}

// scoredText is tokens to score, after a prompt that is not empty.
type scoredText struct {
	request        int
	prompt, tokens []int
}

// rows leaves out the last token, which predicts none.
func (t scoredText) rows() int { return len(t.prompt) + len(t.tokens) - 1 }

func (r ScoreRequest) texts(request int) (texts []scoredText) {
	if len(r.Choices) == 0 {
		return []scoredText{{request, r.Prompt[:1], r.Prompt[1:]}}
	}
	for _, choice := range r.Choices {
		texts = append(texts, scoredText{request, r.Prompt, choice})
	}
	return texts
}

// scorer takes texts through a model in packed batches.
type scorer struct {
	model  *Model
	rows   int // of a batch, at most
	runner *program.Runner
	memory kernel.Allocator
	hidden kernel.Buffer

	batch program.Batch
	job   kernel.ScoreJob
}

func (s *scorer) reserve(texts []scoredText) error {
	m := s.model
	longest, total := 0, 0
	for _, t := range texts {
		longest = max(longest, t.rows())
		total += t.rows()
	}
	s.rows = max(longest, min(total, usualTokenBudget))
	s.runner = program.NewRunner(m.program.Plan(m.planOptions()), m.store)
	if _, err := room.Make(m.store.Backend, s.runner.Plan().Bytes(s.rows)); err != nil {
		return err
	}
	s.hidden = s.memory.Take(m.program.OutputType(), s.rows*m.program.Output.Width)
	if err := s.memory.Done(); err != nil {
		return err
	}
	return s.runner.Reserve(s.rows)
}

func (s *scorer) release() {
	s.runner.Release()
	s.memory.Release()
}

// scoreFirst scores as many of the first texts as fit in a batch.
func (s *scorer) scoreFirst(texts []scoredText) ([]Score, error) {
	m := s.model
	texts = texts[:s.pack(texts)]
	if len(s.job.Live) > 0 {
		s.job.X = s.hidden
		s.job.InvTemp = slices.Repeat([]float64{1}, len(s.job.Live))
		s.job.Moments = make([]kernel.Moments, len(s.job.Live))
		if err := s.runner.Forward(&s.batch, kernel.Buffer{}, s.hidden); err != nil {
			return nil, err
		}
		if err := m.store.Backend.Score(&s.job); err != nil {
			return nil, err
		}
	}
	scores := make([]Score, len(texts))
	moments := s.job.Moments
	for i, t := range texts {
		for _, row := range moments[:len(t.tokens)] {
			logProb := float64(float32(row.LogProb(row.Target))) // as the ops on a head round it
			if math.IsNaN(logProb) {
				return nil, fmt.Errorf("request %d: a logit is NaN or +Inf, or all are -Inf", t.request)
			}
			scores[i].LogProbs = append(scores[i].LogProbs, logProb)
			scores[i].Sum += logProb
		}
		moments = moments[len(t.tokens):]
	}
	return scores, nil
}

// pack fills the batch and the job's rows, and returns how many texts it has taken. Those of a request
// share their prompt but for its last token, which predicts the first of each.
func (s *scorer) pack(texts []scoredText) int {
	s.batch.Reset()
	s.job = kernel.ScoreJob{Batch: s.model.program.HeadIn(s.model.store)}
	var prefix kernel.Segment
	owner := -1 // the request whose prompt prefix is
	for i, t := range texts {
		if len(t.tokens) == 0 {
			continue
		}
		shared := len(t.prompt) - 1
		needed := len(t.tokens)
		if t.request != owner {
			needed += shared
		}
		if len(s.batch.Tokens)+needed > s.rows {
			return i
		}
		if t.request != owner {
			owner = t.request
			prefix = s.addSegment(t.prompt[:shared], kernel.Segment{})
		}
		own := s.addSegment(slices.Concat(t.prompt[shared:], t.tokens[:len(t.tokens)-1]), prefix)
		for k, id := range t.tokens {
			s.job.Live = append(s.job.Live, own.First+int32(k))
			s.job.Targets = append(s.job.Targets, int32(id))
		}
	}
	return len(texts)
}

func (s *scorer) addSegment(tokens []int, prefix kernel.Segment) kernel.Segment {
	if len(tokens) == 0 {
		return kernel.Segment{}
	}
	for _, id := range tokens {
		s.batch.Tokens = append(s.batch.Tokens, int32(id))
	}
	return s.batch.AddSegment(len(tokens), prefix)
}
