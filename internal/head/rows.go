package head

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// scratch holds the slices of a job, so that a steady run allocates none.
type scratch struct {
	invTemps   []float64
	topPs      []float64
	targetIDs  []int32
	moments    []kernel.Moments
	scored     []Scored
	selections []kernel.Selection
	draws      []kernel.Draw
	top        []kernel.Token
	kept       []int32
	ends       []int
	divisible  bool // ends need not be the only cuts
	dense      bool // see kernel.TrainJob
	upstream   []Upstream
	withGrad   []int32
	replay     uint64 // of the forward pass that Backward is to replay, or 0
	lists      []*IDs
}

// resize gives *s the length n, with any content.
func resize[T any](s *[]T, n int) []T {
	*s = slices.Grow((*s)[:0], n)[:n]
	return *s
}

// allLive reports whether every run has every row live, in order.
func (p *Plan) allLive() bool { return !p.Has(Mask|IgnoreIndex) && p.Check == nil }

// findLive sets Live and checks what the live rows hold. A GPU idles meanwhile,
// so each loop here does one thing.
func (p *Plan) findLive() error {
	o := &p.spec.Options
	mask := p.mask.Data
	targets := p.targets.Data
	live := p.Live
	if live == nil || !p.allLive() {
		live = resize(&p.Live, p.rows)
		for row := range live {
			live[row] = int32(row)
		}
	}
	if mask != nil {
		live = slices.DeleteFunc(live, func(row int32) bool { return mask[row] == 0 })
	}
	if o.Has(IgnoreIndex) {
		live = slices.DeleteFunc(live, func(row int32) bool { return targets[row] == o.IgnoreIndex })
	}
	p.Live = live
	if row, err := p.checkRows(); err != nil {
		return p.At(row, err)
	}
	for _, list := range p.lists {
		if err := list.read(); err != nil {
			return err
		}
	}
	if p.Check == nil {
		return nil
	}
	return p.Check()
}

func (p *Plan) checkRows() (int32, error) {
	// each lists the live rows if an input is present.
	each := func(present bool) []int32 {
		if present {
			return p.Live
		}
		return nil
	}
	mask := p.mask.Data
	targets := p.targets.Data
	temperature := p.temperature.Data
	topP := p.topP.Data
	for _, row := range each(mask != nil) {
		if math.IsNaN(mask[row]) {
			return row, errors.New("the mask is NaN")
		}
	}
	for _, row := range each(targets != nil) {
		if uint(targets[row]) >= uint(p.Vocab) {
			return row, fmt.Errorf("target id %d is outside the vocabulary of %d", targets[row], p.Vocab)
		}
	}
	for _, row := range each(temperature != nil) {
		if err := checkTemperature(temperature[row], p.spec.Greedy); err != nil {
			return row, err
		}
	}
	for _, row := range each(topP != nil) {
		if err := checkTopP(topP[row]); err != nil {
			return row, err
		}
	}
	return 0, nil
}

// Temperature returns the temperature of a live row.
func (p *Plan) Temperature(row int32) float64 {
	if p.temperature.Data != nil {
		return p.temperature.Data[row]
	}
	return p.spec.Options.Temperature
}

// batch describes the given rows to a kernel. It is valid until the next call.
func (p *Plan) batch(rows []int32) kernel.Batch {
	if p.invTemps == nil {
		p.invTemps = slices.Repeat([]float64{inverse(p.spec.Options.Temperature)}, p.rows)
	}
	b := kernel.Batch{
		HeadShape: p.shape, W: p.w.Buffer, Bias: p.bias.Buffer, X: p.x.Buffer,
		Live: rows, InvTemp: p.invTemps[:len(rows)], Workspace: p.spec.Options.Workspace,
	}
	if p.temperature.Data != nil {
		for i, row := range rows {
			b.InvTemp[i] = inverse(p.temperature.Data[row])
		}
	}
	if targets := p.targets.Data; targets != nil {
		b.Targets = resize(&p.targetIDs, len(rows))
		for i, row := range rows {
			b.Targets[i] = int32(targets[row])
		}
	}
	return b
}

func inverse(temperature float64) float64 {
	if temperature == 0 {
		return 1 // any will do for an argmax
	}
	return 1 / temperature
}

// Tokens returns how many tokens the softmax of a live row runs over.
func (p *Plan) Tokens(row int32) (n int) {
	if p.candidates == nil {
		return p.Vocab
	}
	for _, id := range p.candidates.of(row) {
		if id != padding {
			n++
		}
	}
	return n
}

var errAllForbidden = errors.New("every token is forbidden: all logits are -Inf")

// Scored is what a pass tells of one row.
type Scored struct {
	LogProb   float64 // of the target; −Inf without one
	LogSumExp float64
	Entropy   float64 // if it was asked for
	Total     float64 // of the logits, if it was asked for
}

// Wanted says what a pass must find besides the log-probability and the logsumexp.
type Wanted struct {
	Entropy     bool
	EntropyGrad bool // the entropy may get a gradient
	Total       bool // with a gradient; not with the entropy
}

// Score returns the results of the live rows.
func (p *Plan) Score(wanted Wanted) ([]Scored, error) {
	if len(p.Live) == 0 {
		return nil, nil
	}
	job := kernel.ScoreJob{
		Batch: p.batch(p.Live), Entropy: wanted.Entropy, Total: wanted.Total, Moments: resize(&p.moments, len(p.Live)),
	}
	if err := p.heads.Score(&job); err != nil {
		return nil, err
	}
	return p.finish(p.Live, job.Moments)
}

// finish takes the one logarithm that each row needs.
func (p *Plan) finish(rows []int32, moments []kernel.Moments) ([]Scored, error) {
	scored := resize(&p.scored, len(moments))
	for i := range moments {
		m := &moments[i]
		if m.Sum == 0 {
			return nil, p.At(rows[i], errAllForbidden)
		}
		s := &scored[i]
		s.LogProb, s.LogSumExp, s.Entropy = m.Stats()
		s.Total = m.Total

		// A loss must see the very number that Sample or a no-grad pass put in a node,
		// or a ratio of the two would not be exactly 1.
		if p.shape.FullType == kernel.Float32 {
			s.LogProb = float64(float32(s.LogProb))
		}
	}
	return scored, nil
}
