package ops

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
	"github.com/logitless/logitless/internal/kernel"
)

// Top holds the results of [TopLogProbs]. None has a gradient.
type Top struct {
	// Of the target, [...]; nil without targets. Rank is an Int that counts the
	// tokens at least as likely, so it starts at 1.
	LogProb, Rank *Node

	// Of the k most likely tokens, [...,k], the lower id first on ties; nil for k = 0.
	IDs, LogProbs *Node
}

// TopLogProbs returns each row's k most likely tokens, and the log-probability
// and rank of its target. k may be 0, or targets nil.
//
// A token that [WithTopK] or [WithTopP] drops keeps its place in IDs, with −Inf;
// as a target it ranks last.
func TopLogProbs(h Head, hidden, targets *Node, k int, opts ...Option) (Top, error) {
	spec := head.Spec{
		Name: "TopLogProbs", Head: head.Params(h), Hidden: hidden, Targets: targets, Pass: kernel.SelectPass,
	}
	p, err := plan(spec, opts, head.Common|head.IgnoreIndex|head.Filters|head.RawLogits)
	if err != nil {
		return Top{}, err
	}
	switch {
	case k < 0 || k > p.Vocab:
		err = fmt.Errorf("k is %d, want 0 to the vocabulary's %d", k, p.Vocab)
	case k == 0 && targets == nil:
		err = errors.New("k is 0 and targets is nil, which leaves nothing to compute")
	case k > 0:
		err = graph.CheckShape("the result", slices.Concat(p.Lead, []int{k}))
	}
	if err != nil {
		return Top{}, graph.Fail(spec.Name, err)
	}
	p.Settings = func() string { return fmt.Sprint("k ", k) }
	t := topOp{plan: p, k: k}
	if targets != nil {
		t.logProb = p.Output()
		t.rank = p.IntOutput()
	}
	if k > 0 {
		t.ids = p.IntOutput(k)
		t.logProbs = p.Output(k)
	}
	if err := p.Build(t.forward, nil); err != nil {
		return Top{}, err
	}
	var top Top
	if targets != nil {
		top.LogProb = t.logProb.Node
		top.Rank = t.rank.Node
	}
	if k > 0 {
		top.IDs = t.ids.Node
		top.LogProbs = t.logProbs.Node
	}
	return top, nil
}

type topOp struct {
	plan                         *head.Plan
	k                            int
	logProb, rank, ids, logProbs *graph.Output
}

func (t topOp) forward() error {
	p := t.plan
	job, err := p.Select(head.Query{K: t.k, Rank: t.rank != nil})
	if err != nil {
		return err
	}
	for _, out := range []*graph.Output{t.logProb, t.rank, t.ids, t.logProbs} {
		if out != nil {
			out.Clear()
		}
	}
	for i, s := range job.Selections {
		row := int(p.Live[i])
		m := s.Moments
		if p.Has(head.RawLogits) {
			m = kernel.Moments{Sum: 1} // subtracts nothing
		}
		if t.rank != nil {
			t.logProb.Set(row, m.LogProb(s.Target))
			t.rank.Ints[row] = s.Rank
			if math.IsInf(s.Target, -1) {
				t.rank.Ints[row] = p.Vocab
			}
		}
		for j, token := range job.Top[i*t.k:][:t.k] {
			if j >= int(job.Kept[i]) {
				token.Z = math.Inf(-1)
			}
			t.ids.Ints[row*t.k+j] = int(token.ID)
			t.logProbs.Set(row*t.k+j, m.LogProb(token.Z))
		}
	}
	return nil
}

// TopRow is the most likely tokens of one row.
type TopRow struct {
	IDs      []int
	LogProbs []float64
}

// Trim splits the last run's IDs and LogProbs by request, and keeps the first
// k[i] tokens in each row of request i. Request i owns rows offsets[i] to
// offsets[i+1], as in [Rows]; nil offsets give each request one row.
func (t Top) Trim(offsets, k []int) ([][]TopRow, error) {
	ids, errIDs := graph.Values[int](t.IDs)
	logProbs, errLogProbs := graph.Values[float64](t.LogProbs)
	if err := cmp.Or(errIDs, errLogProbs); err != nil {
		return nil, fmt.Errorf("Trim: Top.IDs and Top.LogProbs: %w", err)
	}
	width := t.IDs.Shape()[t.IDs.Dims()-1]
	rows := len(ids) / width
	if offsets == nil {
		for row := range rows + 1 {
			offsets = append(offsets, row)
		}
	}
	if len(offsets) != len(k)+1 {
		return nil, fmt.Errorf("Trim: %d values of k for %d requests", len(k), len(offsets)-1)
	}
	requests := make([][]TopRow, len(k))
	for i, keep := range k {
		if keep < 0 || keep > width {
			return nil, fmt.Errorf("Trim: request %d has k = %d, want 0 to the %d that were computed", i, keep, width)
		}
		if offsets[i] < 0 || offsets[i] > offsets[i+1] || offsets[i+1] > rows {
			return nil, fmt.Errorf("Trim: request %d has offsets %d to %d, outside the %d rows",
				i, offsets[i], offsets[i+1], rows)
		}
		for at := offsets[i] * width; at < offsets[i+1]*width; at += width {
			requests[i] = append(requests[i], TopRow{
				IDs: ids[at : at+keep : at+keep], LogProbs: logProbs[at : at+keep : at+keep],
			})
		}
	}
	return requests, nil
}
