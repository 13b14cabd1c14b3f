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
	selections []kernel.Selection
	draws      []kernel.Draw
	top        []kernel.Token
	kept       []int32
	ends       []int
	divisible  bool // ends need not be the only cuts
	upstream   []Upstream
	sloped     []int32
	lists      []*IDs
}

// resize gives *s the length n, with any content.
func resize[T any](s *[]T, n int) []T {
	*s = slices.Grow((*s)[:0], n)[:n]
	return *s
}

// findLive sets Live and checks what the live rows hold.
func (p *Plan) findLive() error {
	o := &p.spec.Options
	mask, targets := p.mask.Data, p.targets.Data
	ignoring := o.Has(IgnoreIndex)
	p.Live = slices.Grow(p.Live[:0], p.rows)
	for row := range p.rows {
		if mask != nil && mask[row] == 0 || ignoring && targets[row] == o.IgnoreIndex {
			continue
		}
		p.Live = append(p.Live, int32(row))
	}
	if mask != nil || targets != nil || o.Has(RowTemperature|RowTopP) {
		for _, row := range p.Live {
			if err := p.checkRow(row); err != nil {
				return p.At(row, err)
			}
		}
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

func (p *Plan) checkRow(row int32) error {
	if mask := p.mask.Data; mask != nil && math.IsNaN(mask[row]) {
		return errors.New("the mask is NaN")
	}
	if targets := p.targets.Data; targets != nil && (targets[row] < 0 || targets[row] >= p.Vocab) {
		return fmt.Errorf("target id %d is outside the vocabulary of %d", targets[row], p.Vocab)
	}
	if t := p.temperature.Data; t != nil {
		if err := checkTemperature(t[row], p.spec.Greedy); err != nil {
			return err
		}
	}
	if topP := p.topP.Data; topP != nil {
		return checkTopP(topP[row])
	}
	return nil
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
	b := kernel.Batch{
		HeadShape: p.shape, W: p.w.Buffer, Bias: p.bias.Buffer, X: p.x.Buffer,
		Live: rows, InvTemp: resize(&p.invTemps, len(rows)), Workspace: p.spec.Options.Workspace,
	}
	last, inverse := 1.0, 1.0
	for i, row := range rows {
		if t := p.Temperature(row); t != last {
			if last, inverse = t, 1/t; t == 0 {
				inverse = 1 // any will do for an argmax
			}
		}
		b.InvTemp[i] = inverse
	}
	if p.targets.Data != nil {
		b.Targets = resize(&p.targetIDs, len(rows))
		for i, row := range rows {
			b.Targets[i] = int32(p.targets.Data[row])
		}
	}
	return b
}

var errAllForbidden = errors.New("every token is forbidden: all logits are -Inf")

// Score returns the Moments of the live rows.
func (p *Plan) Score(entropy bool) ([]kernel.Moments, error) {
	if len(p.Live) == 0 {
		return nil, nil
	}
	job := kernel.ScoreJob{Batch: p.batch(p.Live), Entropy: entropy, Moments: resize(&p.moments, len(p.Live))}
	if err := p.heads.Score(&job); err != nil {
		return nil, err
	}
	return job.Moments, p.checkMoments(p.Live, job.Moments)
}

func (p *Plan) checkMoments(rows []int32, moments []kernel.Moments) error {
	for i := range moments {
		if moments[i].Sum == 0 {
			return p.At(rows[i], errAllForbidden)
		}
	}
	return nil
}
