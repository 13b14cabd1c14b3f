package nn

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/optim"
	"github.com/logitless/logitless/internal/params"
)

// OptimizerConfig holds the settings of an [Optimizer]. Start from [DefaultAdamW] or [DefaultMuon].
type OptimizerConfig struct {
	Rate         float64
	Beta1, Beta2 float64 // of [Adam], which is the rule wherever no other is given
	Eps          float64
	Decay        float64 // decoupled weight decay, of all but vectors, such as biases and norm weights
	MaxNorm      float64 // a larger gradient is scaled down to this global norm; 0 means no bound

	// Matrices, if set, is the rule for the weights of linear layers and of adapters.
	// Embeddings, the head, vectors and added tensors are not among them.
	Matrices Rule

	// Groups give some tensors settings of their own. A tensor is in the first that names it.
	Groups []Group

	// Reduce, if set, is called at the start of every Step to sum gradients over
	// all processes in place. gradients is one Float32 vector on the model's
	// device, in the order of [Model.Trainable], and zero if this process has accumulated nothing.
	Reduce func(gradients tensor.Tensor) error
}

// AdamWConfig is an [OptimizerConfig] by the name of its default rule.
type AdamWConfig = OptimizerConfig

// Group is some tensors that train, and what differs for them.
type Group struct {
	// Names are tensors' names, or any part of them between dots, such as "model.layers.0",
	// "q_proj" or "bias". One that leaves the group no tensor is refused.
	Names []string

	RateFactor float64  // multiplies the optimiser's rate; 0 means 1
	Decay      *float64 // if set, it holds for the group's vectors too
	Rule       Rule     // if set
}

// DefaultAdamW returns PyTorch's betas and eps, with no decay and a MaxNorm of 1.
func DefaultAdamW(rate float64) OptimizerConfig {
	return OptimizerConfig{Rate: rate, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8, MaxNorm: 1}
}

// DefaultMuon is [DefaultAdamW] with [Muon] as the rule for matrices.
func DefaultMuon(rate float64) OptimizerConfig {
	cfg := DefaultAdamW(rate)
	cfg.Matrices = Muon{}
	return cfg
}

// Settings describes all that decides the updates, by the names of c's fields, so that a
// run can tell whether it resumes with the same. It leaves out Matrices and Groups unless
// they are set. Later releases keep the spelling.
func (c OptimizerConfig) Settings() map[string]string {
	settings := map[string]string{
		"Rate": fmt.Sprint(c.Rate), "Beta1": fmt.Sprint(c.Beta1), "Beta2": fmt.Sprint(c.Beta2),
		"Eps": fmt.Sprint(c.Eps), "Decay": fmt.Sprint(c.Decay), "MaxNorm": fmt.Sprint(c.MaxNorm),
	}
	if c.Matrices != nil {
		settings["Matrices"] = c.Matrices.String()
	}
	var groups []string
	for _, g := range c.Groups {
		text := fmt.Sprintf("%s: rate factor %v", strings.Join(g.Names, " "), cmp.Or(g.RateFactor, 1))
		if g.Decay != nil {
			text += fmt.Sprint(", decay ", *g.Decay)
		}
		if g.Rule != nil {
			text += ", " + g.Rule.String()
		}
		groups = append(groups, text)
	}
	if len(groups) > 0 {
		settings["Groups"] = strings.Join(groups, "; ")
	}
	return settings
}

func (c OptimizerConfig) adam() Adam { return Adam{c.Beta1, c.Beta2, c.Eps} }

func (c OptimizerConfig) check() error {
	err := cmp.Or(checkAmount("Rate", c.Rate), checkAmount("Decay", c.Decay), checkAmount("MaxNorm", c.MaxNorm),
		c.adam().check(), checkRule(c.Matrices))
	if err != nil {
		return err
	}
	for i, g := range c.Groups {
		if err := g.check(); err != nil {
			return fmt.Errorf("group %d: %w", i, err)
		}
	}
	return nil
}

func (g Group) check() error {
	if len(g.Names) == 0 {
		return errors.New("it names no tensor")
	}
	decay := cmp.Or(g.Decay, new(0.0))
	return cmp.Or(checkAmount("RateFactor", g.RateFactor), checkAmount("Decay", *decay), checkRule(g.Rule))
}

func checkAmount(name string, value float64) error { return checkBelow(name, value, math.MaxFloat32) }

func checkBelow(name string, value, bound float64) error {
	if value >= 0 && value < bound {
		return nil
	}
	return fmt.Errorf("%s is %v, want at least 0 and below %.2g", name, value, bound)
}

// groupsOf sorts the tensors of m that train by their rule and rate.
func (c OptimizerConfig) groupsOf(m *Model) (groups []optim.Group, err error) {
	matrices := m.matrices()
	rest := m.trainable()
	for i, g := range append(slices.Clone(c.Groups), Group{}) {
		var tensors []*params.Tensor
		tensors, rest, err = g.take(rest)
		if err := cmp.Or(err, checkShapes(g.Rule, tensors)); err != nil {
			return nil, fmt.Errorf("group %d: %w", i, err)
		}
		var ofMatrices, ofOthers []optim.Member
		for _, t := range tensors {
			member, isMatrix := matrices[t]
			member.Tensor = t
			member.Decay = c.decayOf(g, t)
			if isMatrix && c.Matrices != nil && g.Rule == nil {
				ofMatrices = append(ofMatrices, member)
			} else {
				ofOthers = append(ofOthers, member)
			}
		}
		groups = g.appendTo(groups, c.Matrices, ofMatrices)
		groups = g.appendTo(groups, c.ruleOf(g), ofOthers)
	}
	return groups, nil
}

// take splits tensors into the group's and the rest. Without names it takes all.
func (g Group) take(tensors []*params.Tensor) (taken, rest []*params.Tensor, err error) {
	if len(g.Names) == 0 {
		return tensors, nil, nil
	}
	has := func(t *params.Tensor, name string) bool { return strings.Contains("."+t.Name+".", "."+name+".") }
	for _, name := range g.Names {
		if !slices.ContainsFunc(tensors, func(t *params.Tensor) bool { return has(t, name) }) {
			return nil, nil, fmt.Errorf("%q names no tensor that trains and is in no earlier group", name)
		}
	}
	for _, t := range tensors {
		if slices.ContainsFunc(g.Names, func(name string) bool { return has(t, name) }) {
			taken = append(taken, t)
		} else {
			rest = append(rest, t)
		}
	}
	return taken, rest, nil
}

func (c OptimizerConfig) decayOf(g Group, t *params.Tensor) float64 {
	switch {
	case g.Decay != nil:
		return *g.Decay
	case len(t.Shape) > 1:
		return c.Decay
	}
	return 0
}

func (c OptimizerConfig) ruleOf(g Group) Rule {
	if g.Rule != nil {
		return g.Rule
	}
	return c.adam()
}

func (g Group) appendTo(groups []optim.Group, rule Rule, members []optim.Member) []optim.Group {
	if len(members) == 0 {
		return groups
	}
	return append(groups, optim.Group{
		Members: members, RateFactor: cmp.Or(g.RateFactor, 1), State: rule.State(),
		Update: func(job *optim.Job) error { return rule.Update(&Update{job}) },
	})
}

// matrices describes the weights of the linear layers and of the adapter.
func (m *Model) matrices() map[*params.Tensor]optim.Member {
	matrices := map[*params.Tensor]optim.Member{}
	parts := m.program.Parts()
	for _, l := range m.program.Linears {
		matrices[l.Weight] = optim.Member{Parts: parts[l.Weight], Transposed: l.Transposed}
	}
	delete(matrices, m.program.Head)
	if m.adapter != nil {
		for weight, pair := range m.adapter.Pairs {
			matrices[pair.A] = optim.Member{}
			matrices[pair.B] = optim.Member{Parts: parts[weight]}
		}
	}
	return matrices
}
