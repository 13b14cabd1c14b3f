package ops

import (
	"errors"
	"fmt"
	"math"

	"github.com/logitless/logitless/internal/head"
	"github.com/logitless/logitless/internal/kernel"
)

var errSmoothingForbidden = errors.New("label smoothing gives every token a share, but a token is forbidden: " +
	"its logit is -Inf")

// CrossEntropy returns the mean of −log-probability over the rows that are not
// masked, as a scalar, and 0 if there are none. It computes its gradients in the
// same pass, in three matrix products. It also takes [WithLabelSmoothing] and [WithZLoss].
func CrossEntropy(h Head, hidden, targets *Node, opts ...Option) (*Node, error) {
	spec := head.Spec{
		Name: "CrossEntropy", Head: head.Params(h), Hidden: hidden, Targets: targets, Pass: kernel.TrainPass,
	}
	p, err := planScoring(spec, opts, scoring|head.LabelSmoothing|head.ZLoss)
	if err != nil {
		return nil, err
	}
	c := &crossEntropy{plan: p, smoothing: p.Options().LabelSmoothing, zLoss: p.Options().ZLoss}
	p.Settings = func() string { return fmt.Sprintf("label smoothing %v, z-loss %v", c.smoothing, c.zLoss) }
	out := p.HostOutput(p.Dtype, nil)
	forward := func() error {
		c.sum = 0
		c.share = 1 / float64(max(len(p.Live), 1))
		err := p.Fuse(head.Objective{Wanted: head.Wanted{Total: c.smoothing > 0}, Dense: true, Evaluate: c.evaluate})
		out.Set(0, c.sum*c.share)
		return err
	}
	return built(out, p.Build(forward, func() error { return p.Rescale(out) }))
}

type crossEntropy struct {
	plan             *head.Plan
	smoothing, zLoss float64
	sum, share       float64 // of this run: the rows' losses so far, and each row's weight
}

func (c *crossEntropy) evaluate(rows []int32, scored []head.Scored, upstream []head.Upstream) error {
	for i, s := range scored {
		u := &upstream[i]
		*u = head.Upstream{LogProb: -(1 - c.smoothing) * c.share}
		c.sum -= (1 - c.smoothing) * s.LogProb
		if c.zLoss > 0 {
			c.sum += c.zLoss * s.LogSumExp * s.LogSumExp
			u.LogSumExp = 2 * c.zLoss * s.LogSumExp * c.share
		}
		if c.smoothing == 0 {
			continue
		}
		if math.IsInf(s.Total, -1) {
			return c.plan.At(rows[i], errSmoothingForbidden)
		}
		// The mean of −ln p is the logsumexp less the mean logit.
		tokens := float64(c.plan.Tokens(rows[i]))
		c.sum += c.smoothing * (s.LogSumExp - s.Total/tokens)
		u.LogSumExp += c.smoothing * c.share
		u.Total = -c.smoothing * c.share / tokens
	}
	return nil
}
