package train

import (
	"math"
	"strconv"

	"github.com/logitless/logitless/nn"
)

// Method is a way to train, which has defaults of its own.
type Method int

// The methods.
const (
	Supervised    Method = iota // on answers
	Reinforcement               // on rewards
	Pretraining                 // on a corpus, with Muon
)

// Optimizer returns the method's default, with a Rate of 0 for [DefaultRate].
func (m Method) Optimizer() nn.OptimizerConfig {
	if m != Pretraining {
		return nn.DefaultAdamW(0)
	}
	cfg := nn.DefaultMuon(0)
	cfg.Decay = 0.03
	return cfg
}

// Warmup returns the default number of steps over which the rate rises: 50 in pretraining
// and otherwise 20, but at most a fifth of the run.
func (m Method) Warmup(steps int) int {
	if m == Pretraining {
		return min(50, steps/5)
	}
	return min(20, steps/5)
}

// DefaultRate returns a learning rate that suits a model and a method. A published model
// has much to lose, so it gets a far lower rate than one that was made here, unless only
// an adapter trains. A model that is wider than those the rates were tuned on gets less.
func DefaultRate(model *nn.Model, method Method) float64 {
	const madeHereWidth, publishedWidth = 128, 768
	if method < Supervised || method > Pretraining {
		return math.NaN() // which an optimiser refuses
	}
	width := float64(model.Config().Hidden)
	rates := [...]float64{Supervised: 1e-5, Reinforcement: 4e-6, Pretraining: 1e-5}
	scale := publishedWidth / width
	switch {
	case !model.Published():
		rates = [...]float64{Supervised: 2e-3, Reinforcement: 1e-4, Pretraining: 4e-3}
		scale = math.Sqrt(madeHereWidth / width)
	case model.TrainsAdapterOnly():
		rates = [...]float64{Supervised: 2e-4, Reinforcement: 4e-4, Pretraining: 2e-4}
	}
	return rates[method] * min(scale, 1)
}

// rateSetting is where a trainer records the rate of its Config.
const rateSetting = "Optimizer.Rate"

// ChooseRate returns the highest rate of a run whose trainer has the rate configured, and
// completes s.Rate. For a configured rate of 0, that is the one with which a resumed run
// began, or else [DefaultRate].
func (s *Schedule) ChooseRate(configured float64, model *nn.Model, method Method) (float64, error) {
	if configured != 0 {
		if s.Rate == nil {
			s.Rate = func(int) float64 { return configured }
		}
		return configured, nil
	}
	recorded, err := s.Recorded()
	if err != nil {
		return 0, err
	}
	peak, err := strconv.ParseFloat(recorded[rateSetting], 64)
	if err != nil {
		peak = DefaultRate(model, method)
	}
	if s.Rate == nil {
		shape := Cosine
		if method == Pretraining {
			shape = WarmupStableDecay
		}
		s.Rate = shape(peak, method.Warmup(s.Steps), s.Steps)
	}
	return peak, nil
}

// Cosine returns a Schedule.Rate that rises to peak over the first warmup steps, and
// then falls along a cosine to a tenth of it.
func Cosine(peak float64, warmup, steps int) func(step int) float64 {
	return func(step int) float64 {
		if step < warmup {
			return peak * float64(step+1) / float64(warmup)
		}
		through := float64(step-warmup) / float64(max(steps-warmup, 1))
		return peak * (0.55 + 0.45*math.Cos(math.Pi*through))
	}
}

// WarmupStableDecay returns a Schedule.Rate that rises to peak over the first warmup steps,
// stays there, and falls in a straight line towards 0 over the last two fifths of the steps.
// A run that is resumed with more steps before that fall has lost nothing.
func WarmupStableDecay(peak float64, warmup, steps int) func(step int) float64 {
	decay := max(0.4*float64(steps), 1)
	return func(step int) float64 {
		rising := float64(step+1) / float64(max(warmup, 1))
		falling := float64(steps-step) / decay
		return peak * min(rising, 1, falling)
	}
}
