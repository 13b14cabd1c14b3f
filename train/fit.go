package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
)

// Config holds the settings of [Fit]. The zero value is the default.
type Config struct {
	Method Method // Supervised or Pretraining, which chooses the defaults

	// Batch is the number of items in a step. 0 means 64, or 16 in pretraining, or all if there are fewer.
	Batch int
	Seed  int64 // decides their order

	// Optimizer has the Method's settings in place of those that are zero, unless Eps
	// is set. A Rate of 0 means [DefaultRate].
	Optimizer nn.OptimizerConfig

	// TokenBudget is the most tokens in one pass through the model; a longer sequence
	// gets a pass to itself. It bounds memory, and changes results only by rounding.
	// 0 leaves it to the plan.
	TokenBudget int

	// HeldOut, if set, has its loss measured before training, every EvalEvery steps and after
	// the last, as "eval_loss". With TokenBytes, which is the length in bytes of each token's
	// text, that gives "eval_bits_per_byte" too. Evaluate, if set, adds metrics of its own.
	HeldOut    Data
	TokenBytes []int
	Evaluate   func(ctx context.Context) (Metrics, error)
	EvalEvery  int

	// Ranks, if set, are the processes that train together, from equal weights. All
	// make the same call, share each step's items, and get what one process would.
	Ranks dist.Group
}

const mostBatch = 1 << 24

// BatchFor returns the number of items in a step on data.
func (c Config) BatchFor(data Data) int {
	batch := 64
	if c.Method == Pretraining {
		batch = 16
	}
	return cmp.Or(c.Batch, min(batch, data.Len()))
}

// StepsFor returns what [Fit] takes for a Schedule.Steps of 0. That is 1,000 steps in pretraining,
// and for a model that was made here. A published one would learn answers by heart in so many and
// forget what it knew, so it gets three epochs, and at least 20 steps.
func (c Config) StepsFor(model *nn.Model, data Data) int {
	if c.Method == Pretraining || !model.Published() {
		return 1000
	}
	batch := max(c.BatchFor(data), 1)
	return max((3*data.Len()+batch-1)/batch, 20)
}

// Fit trains model in place to predict the unmasked tokens of data, and returns its evaluations
// from before and after. Each epoch has every item once. It is a [Loop], and stops and resumes as one.
func Fit(ctx context.Context, model *nn.Model, data Data, cfg Config, s Schedule) (before, after Metrics, err error) {
	const name = "train.Fit"
	if err := cfg.check(model, data); err != nil {
		return nil, nil, fail(name, err)
	}
	if taught, tells := data.(interface{ EndTokens() []int }); tells {
		if err := model.AddEndTokens(taught.EndTokens()...); err != nil {
			return nil, nil, fail(name, err)
		}
	}
	s.Steps = cmp.Or(s.Steps, cfg.StepsFor(model, data))
	cfg.Optimizer = completed(cfg.Optimizer, cfg.Method.Optimizer())
	if cfg.Optimizer.Rate, err = s.ChooseRate(cfg.Optimizer.Rate, model, cfg.Method); err != nil {
		return nil, nil, fail(name, err)
	}
	f, err := newFitter(model, data, cfg)
	if err != nil {
		return nil, nil, fail(name, err)
	}
	before, after, err = f.loop().Run(ctx, s)
	return before, after, fail(name, err)
}

func completed(o, defaults nn.OptimizerConfig) nn.OptimizerConfig {
	if o.Eps != 0 {
		return o
	}
	if o.Matrices == nil {
		o.Matrices = defaults.Matrices
	}
	o.Decay = cmp.Or(o.Decay, defaults.Decay)
	o.Eps = defaults.Eps
	o.Beta1 = cmp.Or(o.Beta1, defaults.Beta1)
	o.Beta2 = cmp.Or(o.Beta2, defaults.Beta2)
	o.MaxNorm = cmp.Or(o.MaxNorm, defaults.MaxNorm)
	return o
}

func (c Config) check(model *nn.Model, data Data) error {
	switch {
	case model == nil:
		return errors.New("the model is nil")
	case data == nil || data.Len() == 0:
		return errors.New("there is no data")
	case c.Method != Supervised && c.Method != Pretraining:
		return fmt.Errorf("Config.Method is %d, want Supervised or Pretraining", c.Method)
	case c.Batch < 0 || c.Batch > mostBatch:
		return fmt.Errorf("Config.Batch is %d, want 0 to %d", c.Batch, mostBatch)
	case c.TokenBudget < 0:
		return fmt.Errorf("Config.TokenBudget is %d, want at least 0", c.TokenBudget)
	}
	if examples, inMemory := data.(Examples); inMemory {
		return examples.check(model.Config())
	}
	return nil
}

// crossEntropy is the loss as a [grpo.Objective], which can divide by the tokens of a
// whole batch, so that the gradients of its passes simply add up.
type crossEntropy struct{}

func (crossEntropy) Term(t grpo.Token) grpo.Term { return grpo.Term{Loss: -t.LogProb, DLogProb: -1} }

// fitter takes supervised steps.
type fitter struct {
	cfg     Config
	data    Data
	learner Learner
	scorer  Scorer
}

func newFitter(model *nn.Model, data Data, cfg Config) (*fitter, error) {
	cfg.Batch = cfg.BatchFor(data)
	if cfg.Ranks == nil {
		cfg.Ranks = dist.Alone()
	}
	if cfg.Optimizer.Reduce == nil {
		cfg.Optimizer.Reduce = cfg.Ranks.Sum
	}
	optimizer, err := nn.NewOptimizer(model, cfg.Optimizer)
	if err != nil {
		return nil, err
	}
	f := &fitter{cfg: cfg, data: data}
	f.learner = Learner{Model: model, Optimizer: optimizer, TokenBudget: cfg.TokenBudget}
	f.learner.Loss.Objective = crossEntropy{}
	f.scorer = Scorer{Model: model, TokenBudget: cfg.TokenBudget}
	err = cmp.Or(f.learner.Check(), f.learner.Plan(longestIn(data), cfg.Batch))
	return f, dist.Agree(cfg.Ranks, err)
}

// longestIn returns the most tokens in a sequence, if data has a method Longest. Otherwise each step finds out.
func longestIn(data Data) int {
	if known, ok := data.(interface{ Longest() int }); ok {
		return max(known.Longest(), 1)
	}
	return 1
}

func (f *fitter) loop() Loop {
	l := Loop{
		Model: f.learner.Model, Optimizer: f.learner.Optimizer, Ranks: f.cfg.Ranks,
		Step: f.step, EvalEvery: f.cfg.EvalEvery,
		Settings: OptimizerSettings(f.cfg.Optimizer),
		Remarks:  map[string]string{"Items": fmt.Sprint(f.data.Len())},
	}
	maps.Copy(l.Settings, map[string]string{
		"the digest of the data": f.data.Digest(),
		"Batch":                  fmt.Sprint(f.cfg.Batch),
		"Seed":                   fmt.Sprint(f.cfg.Seed),
	})
	if f.cfg.HeldOut != nil || f.cfg.Evaluate != nil {
		l.Evaluate = f.evaluate
	}
	return l
}

// share returns the sequences of this rank's part of so many items.
func (f *fitter) share(data Data, count int, item func(i int) int) (sequences []grpo.Sequence, err error) {
	rank, size := f.cfg.Ranks.Rank(), f.cfg.Ranks.Size()
	model := f.learner.Model.Config()
	for i := count * rank / size; i < count*(rank+1)/size; i++ {
		examples, err := data.Item(item(i))
		if err != nil {
			return nil, err
		}
		for _, e := range examples {
			if err := e.check(model); err != nil {
				return nil, fmt.Errorf("item %d: %w", item(i), err)
			}
			sequences = append(sequences, e.sequence())
		}
	}
	return sequences, nil
}

func (f *fitter) step(_ context.Context, step int) (Metrics, error) {
	ranks, optimizer := f.cfg.Ranks, f.learner.Optimizer
	order := Order{Len: f.data.Len(), Seed: f.cfg.Seed}
	sequences, err := f.share(f.data, f.cfg.Batch, func(i int) int { return order.At(step*f.cfg.Batch + i) })
	if err := dist.Agree(ranks, err); err != nil {
		return nil, err
	}
	normalizer, err := dist.Normalizer(ranks, f.learner.Loss, len(sequences), grpo.CountTokens(sequences))
	if err != nil {
		return nil, err
	}
	own, err := f.learner.Accumulate(sequences, normalizer)
	if err := dist.Agree(ranks, err); err != nil {
		optimizer.Discard()
		return nil, err
	}
	sums, err := dist.Sum(ranks, own.Loss, float64(countPositions(sequences)))
	if err != nil {
		return nil, err
	}
	norm, err := optimizer.Step()
	return Metrics{"loss": sums[0], "tokens": sums[1], "gradient_norm": norm}, err
}

// countPositions counts a prompt for each sequence that has it, so that it does not depend on how they are packed.
func countPositions(sequences []grpo.Sequence) (positions int) {
	for _, s := range sequences {
		positions += len(s.Prompt) + len(s.Completion) - 1
	}
	return positions
}
