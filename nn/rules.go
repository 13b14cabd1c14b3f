package nn

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/logitless/logitless/internal/optim"
	"github.com/logitless/logitless/internal/params"
)

// Rule turns gradients into changes of weights. [Adam] and [Muon] are rules. Write your
// own with [Update.Each]: it then runs on any device, and is saved and resumed like them.
type Rule interface {
	// State names what the rule keeps for each tensor, in lower-case letters, digits and
	// underscores. Each has the tensor's shape, and starts as zeros. To resume exactly,
	// a rule must keep nothing else from step to step.
	State() []string

	// Update makes one step for a group of tensors.
	Update(u *Update) error

	// String gives the rule's name and settings, for [OptimizerConfig.Settings].
	String() string
}

// Update is one step for the tensors that share a rule and a rate.
type Update struct{ job *optim.Job }

// Step returns the number of the step, from 1.
func (u *Update) Step() int { return u.job.Step }

// Rate returns the optimiser's rate, times the group's factor.
func (u *Update) Rate() float64 { return u.job.Rate }

// Adam is the rule of AdamW (arXiv 1711.05101), for a [Group] with betas of its own.
type Adam struct{ Beta1, Beta2, Eps float64 }

// State implements [Rule].
func (Adam) State() []string { return []string{"mean", "square"} }

// Update implements [Rule].
func (r Adam) Update(u *Update) error { return u.job.AdamW(r.Beta1, r.Beta2, r.Eps) }

func (r Adam) String() string {
	return fmt.Sprintf("Adam(betas %v %v, eps %v)", r.Beta1, r.Beta2, r.Eps)
}

func (r Adam) check() error {
	if err := cmp.Or(checkBelow("Beta1", r.Beta1, 1), checkBelow("Beta2", r.Beta2, 1)); err != nil || positive(r.Eps) {
		return err
	}
	return fmt.Errorf("a positive, finite Eps is wanted, but it is %v: start from DefaultAdamW", r.Eps)
}

// Muon is a rule for matrices. It makes a matrix's Nesterov momentum nearly orthogonal, by five
// Newton–Schulz steps, and moves the matrix against that, times Rate·Size·√max(rows, columns).
// A weight whose output the model splits, as into q, k and v, is as many matrices to it.
type Muon struct {
	Momentum float64 // 0 means 0.95

	// Size is about the root mean square of an update at a rate of 1. 0 means 0.2, which is
	// near Adam's, so that one rate serves both.
	Size float64
}

func (r Muon) complete() Muon { return Muon{cmp.Or(r.Momentum, 0.95), cmp.Or(r.Size, 0.2)} }

// State implements [Rule].
func (Muon) State() []string { return []string{"momentum"} }

// Update implements [Rule].
func (r Muon) Update(u *Update) error {
	r = r.complete()
	return u.job.Muon(r.Momentum, r.Size)
}

func (r Muon) String() string {
	r = r.complete()
	return fmt.Sprintf("Muon(momentum %v, size %v)", r.Momentum, r.Size)
}

func (r Muon) check() error {
	return cmp.Or(checkBelow("Muon.Momentum", r.Momentum, 1), checkAmount("Muon.Size", r.Size))
}

var stateName = regexp.MustCompile(`^[a-z0-9_]+$`)

// checkRule accepts nil.
func checkRule(rule Rule) error {
	if rule == nil {
		return nil
	}
	names := rule.State()
	for i, name := range names {
		if !stateName.MatchString(name) || name == masterState || slices.Contains(names[:i], name) {
			return fmt.Errorf("%v names its state %q, want distinct words of a-z, 0-9 and _, other than %q",
				rule, names, masterState)
		}
	}
	if builtIn, ok := rule.(interface{ check() error }); ok {
		return builtIn.check()
	}
	return nil
}

// checkShapes refuses tensors that a rule cannot update.
func checkShapes(rule Rule, tensors []*params.Tensor) error {
	_, isMuon := rule.(Muon)
	for _, t := range tensors {
		if isMuon && len(t.Shape) != 2 {
			return fmt.Errorf("its rule is Muon, which takes matrices alone, but %s has shape %v", t.Name, t.Shape)
		}
	}
	return nil
}
