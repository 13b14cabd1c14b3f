package grpo_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

type objectiveFunc func(grpo.Token) grpo.Term

func (f objectiveFunc) Term(t grpo.Token) grpo.Term { return f(t) }

func fixedStep() step {
	s := randomStep(rand.New(rand.NewPCG(1, 1)))
	s.cfg, s.sequences[0].Prompt = grpo.Default(), []int{1, 2}
	return s
}

func TestConstructionErrors(t *testing.T) {
	for want, spoil := range map[string]func(piece, *grpo.Batch, *grpo.Config){
		"Objective is nil":          func(_ piece, _ *grpo.Batch, c *grpo.Config) { c.Objective = nil },
		"without Batch.RefLogProbs": func(_ piece, b *grpo.Batch, c *grpo.Config) { b.RefLogProbs, c.Beta = nil, 0.1 },
		"using nil *Clipped pointer": func(_ piece, _ *grpo.Batch, c *grpo.Config) {
			c.Objective = (*grpo.Clipped)(nil)
		},
		"Beta is -1":               func(_ piece, _ *grpo.Batch, c *grpo.Config) { c.Beta = -1 },
		"EntropyBonus is NaN":      func(_ piece, _ *grpo.Batch, c *grpo.Config) { c.EntropyBonus = math.NaN() },
		"FixedLength needs":        func(_ piece, _ *grpo.Batch, c *grpo.Config) { *c = grpo.DrGRPO(0) },
		"only FixedLength uses it": func(_ piece, _ *grpo.Batch, c *grpo.Config) { c.MaxLength = 5 },
		"Ratio is 2":               func(_ piece, _ *grpo.Batch, c *grpo.Config) { c.Ratio = 2 },
		"Aggregation is 4":         func(_ piece, _ *grpo.Batch, c *grpo.Config) { c.Aggregation = 4 },
		"KL is -1":                 func(_ piece, _ *grpo.Batch, c *grpo.Config) { c.KL = -1 },
		"Low -0.2 and High 0.1": func(_ piece, _ *grpo.Batch, c *grpo.Config) {
			c.Objective = grpo.Clipped{Low: -0.2, High: 0.1}
		},
		"Dual is 0.5": func(_ piece, _ *grpo.Batch, c *grpo.Config) {
			c.Objective = grpo.Clipped{Dual: 0.5}
		},
		"Positive 0 and": func(_ piece, _ *grpo.Batch, c *grpo.Config) { c.Objective = grpo.SoftGate{} },
		"MinWeight is 5 and MaxWeight is": func(_ piece, _ *grpo.Batch, c *grpo.Config) {
			*c = cispo.Config{MinWeight: 5, MaxWeight: 2}.GRPO()
		},
		"Batch.Advantages is nil":       func(_ piece, b *grpo.Batch, _ *grpo.Config) { b.Advantages = nil },
		"Batch.Targets is nil":          func(_ piece, b *grpo.Batch, _ *grpo.Config) { b.Targets = nil },
		"RefLogProbs are the same node": func(_ piece, b *grpo.Batch, _ *grpo.Config) { b.RefLogProbs = b.OldLogProbs },
		"Batch.Weights has shape (1), wan": func(p piece, b *grpo.Batch, _ *grpo.Config) {
			b.Weights = p.Floats("one", []float64{1})
		},
		"Batch.Normalizer has shape (1)": func(p piece, b *grpo.Batch, _ *grpo.Config) {
			b.Normalizer = p.Floats("one", []float64{1})
		},
	} {
		t.Run(want, func(t *testing.T) {
			s := fixedStep()
			p := s.piece(t, testenv.Best(t), 0, 2, false)
			batch := p.feed.Batch
			spoil(p, &batch, &s.cfg)
			_, err := grpo.Loss(p.head, p.hidden, batch, s.cfg)
			require.ErrorContains(t, err, want)
		})
	}
	p := fixedStep().piece(t, testenv.Best(t), 0, 2, false)
	_, err := grpo.Loss(p.head, p.hidden, p.feed.Batch, grpo.Default(), ops.WithMask(p.feed.Mask))
	require.ErrorContains(t, err, "WithMask is not honoured")
	_, err = grpo.Loss(p.head, nil, p.feed.Batch, grpo.Default())
	require.ErrorContains(t, err, "hidden is nil")
	_, err = grpo.LossFromLogProbs(p.hidden, p.feed.Batch, grpo.Default())
	require.ErrorContains(t, err, "want (B, T) or (B)")

	p.feed.RefLogProbs = nil
	err = p.loss(t, grpo.Default()).SetConfig(with(grpo.Default(), func(c *grpo.Config) { c.Beta = 1 }))
	require.ErrorContains(t, err, "built without Batch.RefLogProbs")
}

func TestRunErrors(t *testing.T) {
	for want, spoil := range map[string]func(*step){
		"[0 1]: the advantage is NaN":            func(s *step) { s.sequences[0].Advantage = math.NaN() },
		"[0 1]: the advantage is +Inf":           func(s *step) { s.sequences[0].Advantage = math.Inf(1) },
		"[0 1]: the old log-probability is -Inf": func(s *step) { s.sequences[0].OldLogProbs[0] = math.Inf(-1) },
		"the reference log-probability is NaN": func(s *step) {
			s.sequences[0].RefLogProbs[0], s.cfg.Beta = math.NaN(), 1
		},
		"[0 1]: the weight is NaN": func(s *step) { s.sequences[0].Weights[0] = math.NaN() },
		"[0 1]: the weight is -1":  func(s *step) { s.sequences[0].Weights[0] = -1 },
		"which would overflow": func(s *step) {
			s.sequences[0].Advantage, s.sequences[0].OldLogProbs[0] = -1e30, -25
		},
		"[0 1]: the target's log-probability is N": func(s *step) { s.x[width] = math.NaN() },
		"[0 1]: target id 300 is outside":          func(s *step) { s.sequences[0].Completion[0] = vocab },
		"the objective gave": func(s *step) {
			s.cfg.Objective = objectiveFunc(func(grpo.Token) grpo.Term { return grpo.Term{DLogProb: math.NaN()} })
		},
		"panic: a bug of the user's": func(s *step) {
			s.cfg.Objective = objectiveFunc(func(grpo.Token) grpo.Term { panic("a bug of the user's") })
		},
	} {
		t.Run(want, func(t *testing.T) {
			testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
				s := fixedStep()
				spoil(&s)
				p := s.piece(t, env, 0, 2, false)
				p.Grad(p.loss(t, s.cfg).Loss, p.head.Weight)
				require.ErrorContains(t, p.Try(), want)
			})
		})
	}
}

func TestForgottenNormalizer(t *testing.T) {
	p := fixedStep().piece(t, testenv.Best(t), 0, 2, true)
	p.loss(t, grpo.Default())
	require.NoError(t, p.feed.SetNormalizer(0))
	require.ErrorContains(t, p.Try(), "Batch.Normalizer is 0")
}

func TestCheckObjective(t *testing.T) {
	for _, o := range []grpo.Objective{
		grpo.Default().Objective, grpo.GSPO().Objective, grpo.SAPO().Objective, grpo.Clipped{Low: 0.2, High: 0.3, Dual: 3},
		cispo.Config{MinWeight: 0.5, MaxWeight: 2}.GRPO().Objective,
	} {
		require.NoError(t, grpo.CheckObjective(o), "%+v", o)
	}
	for want, o := range map[string]objectiveFunc{
		"DLogRatio is": func(t grpo.Token) grpo.Term {
			return grpo.Term{Loss: -t.Advantage * t.Ratio, DLogRatio: -t.Advantage}
		},
		"DLogProb is": func(t grpo.Token) grpo.Term {
			return grpo.Term{Loss: -t.Advantage * t.LogProb, DLogProb: t.Advantage}
		},
		"DLogProb is 1e-09": func(t grpo.Token) grpo.Term { return grpo.Term{Loss: -1e-9 * t.LogProb, DLogProb: 1e-9} },
		"be finite":         func(t grpo.Token) grpo.Term { return grpo.Term{Loss: math.Log(t.LogProb)} },
		"add the method LossAt": func(t grpo.Token) grpo.Term {
			return grpo.Term{Loss: -t.Ratio * t.LogProb, DLogProb: -t.Ratio}
		},
	} {
		require.ErrorContains(t, grpo.CheckObjective(o), want)
	}
	require.Error(t, grpo.CheckObjective(nil))
}
