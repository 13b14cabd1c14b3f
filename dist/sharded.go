package dist

import (
	"math"
	"slices"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// sharded is a whole head made of each rank's kernels. Every exchange starts by
// agreeing that no rank has failed, so that a failure anywhere meets the others'
// next exchange and ends it.
type sharded struct {
	Shard
	local kernel.Backend
	host  kernel.Buffer // a projection on its way from and to a device
}

var _ kernel.Heads = (*sharded)(nil)

// BlockRows is the least of all ranks', since they go through the blocks together.
func (s *sharded) BlockRows(shape kernel.HeadShape, pass kernel.Pass, workspace int) (rows int, err error) {
	rows = math.MaxInt32
	if s.Tokens > 0 {
		rows, err = s.local.BlockRows(shape, pass, workspace)
	}
	all, err := gather(s.Group, []float64{float64(rows)}, err)
	for _, got := range all {
		rows = min(rows, int(got[0]))
	}
	return rows, err
}

func (s *sharded) localIDs(ids []int32) []int32 {
	local := slices.Clone(ids)
	for i, id := range ids {
		local[i] = s.localID(id)
	}
	return local
}

func noMoments(rows int) []kernel.Moments {
	return slices.Repeat([]kernel.Moments{kernel.NoMoments()}, rows)
}

// merge returns the Moments of the whole vocabulary from those of this shard. A job
// asks for Dot or for Total, so only one of them is sent.
func (s *sharded) merge(moments []kernel.Moments, total bool, err error) ([]kernel.Moments, error) {
	extra := func(m *kernel.Moments) *float64 {
		if total {
			return &m.Total
		}
		return &m.Dot
	}
	packed := make([]float64, 0, 4*len(moments))
	for _, m := range moments {
		packed = append(packed, m.Ref, m.Sum, *extra(&m), m.Target)
	}
	all, err := gather(s.Group, packed, err)
	merged := noMoments(len(moments))
	for _, got := range all {
		for i := range merged {
			m := kernel.Moments{Ref: got[4*i], Sum: got[4*i+1], Target: got[4*i+3]}
			*extra(&m) = got[4*i+2]
			merged[i] = merged[i].Merge(m)
		}
	}
	return merged, err
}

func (s *sharded) Score(job *kernel.ScoreJob) (err error) {
	local := *job
	local.Targets = s.localIDs(job.Targets)
	local.Moments = noMoments(len(job.Live))
	if s.Tokens > 0 {
		err = s.local.Score(&local)
	}
	merged, err := s.merge(local.Moments, job.Total, err)
	copy(job.Moments, merged)
	return err
}

func (s *sharded) Train(job *kernel.TrainJob) error {
	local := *job
	local.Targets = s.localIDs(job.Targets)
	local.Divisible = false
	var ended error // a failed exchange, of which every rank knows already
	local.Differentiate = func(first int, moments []kernel.Moments, logitGrads []kernel.LogitGrad) error {
		var merged []kernel.Moments
		merged, ended = s.merge(moments, job.Total, nil)
		if ended != nil {
			return ended
		}
		return job.Differentiate(first, merged, logitGrads)
	}
	train := s.local.Train
	if s.Tokens == 0 {
		train = s.trainPadding
	}
	err := train(&local)
	if ended == nil {
		return s.sum(job.Grads.DX, err)
	}
	return ended
}

// trainPadding takes part in the exchanges for a shard without tokens.
func (s *sharded) trainPadding(job *kernel.TrainJob) error {
	first := 0
	for _, end := range job.Ends {
		if err := job.Differentiate(first, noMoments(end-first), make([]kernel.LogitGrad, end-first)); err != nil {
			return err
		}
		first = end
	}
	for _, b := range []kernel.Buffer{job.Grads.DX, job.Grads.DW, job.Grads.DBias} {
		if !b.Present() {
			continue
		}
		if err := s.local.Zero(b); err != nil {
			return err
		}
	}
	return nil
}

// sum adds up a buffer of the back end's over the ranks.
func (s *sharded) sum(b kernel.Buffer, err error) error {
	if err := Agree(s.Group, err); err != nil {
		return err
	}
	return s.Group.Sum(graph.Wrap(s.local, b, tensor.Shape{b.Len}))
}

// Project takes each logit from the rank that holds its token, as a sum in which the others have 0.
func (s *sharded) Project(job *kernel.ProjectJob) (err error) {
	local := *job
	local.IDs = s.localIDs(job.IDs)
	if s.host.Len != job.Z.Len {
		s.host = kernel.NewHost(job.Z.Type, job.Z.Len)
	}
	clear(s.host.Bytes())
	if s.Tokens > 0 {
		err = s.local.Project(&local)
		if err == nil {
			err = s.local.Copy(s.host, job.Z)
		}
	}
	for _, row := range job.Live {
		first := int(row) * job.K
		list := 0
		if job.PerRow {
			list = first
		}
		for k, id := range job.IDs[list:][:job.K] {
			switch {
			case id < 0:
				s.host.Set(first+k, math.Inf(-1))
			case local.IDs[list+k] < 0:
				s.host.Set(first+k, 0)
			}
		}
	}
	if err == nil {
		err = s.local.Copy(job.Z, s.host)
	}
	return s.sum(job.Z, err)
}

func (s *sharded) ProjectGrad(job *kernel.ProjectJob, grads kernel.HeadGrads) (err error) {
	local := *job
	local.IDs = s.localIDs(job.IDs)
	// What DX holds already is the same on every rank, and must be counted once.
	if s.Group.Rank() > 0 {
		err = s.local.Zero(grads.DX)
	}
	if err == nil && s.Tokens > 0 {
		err = s.local.ProjectGrad(&local, grads)
	}
	return s.sum(grads.DX, err)
}
