package dist

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/ranking"
)

// Select has each rank offer its best tokens, among which the overall best must
// be. Under top-k the kept tokens are all among those, so the filters and the
// draw run on the merged list.
func (s *sharded) Select(job *kernel.SelectJob) error {
	rows := len(job.Live)
	listed := max(job.K, job.TopK)
	local := kernel.SelectJob{Batch: job.Batch, Rank: job.Rank, FirstID: s.First, K: min(listed, s.Tokens)}
	local.Targets = s.localIDs(job.Targets)
	local.Top = make([]kernel.Token, rows*local.K)
	if job.TopK == 0 {
		local.Draws = job.Draws
	}
	err := s.selectLocally(&local)
	moments := make([]kernel.Moments, rows)
	for i, selection := range local.Selections {
		moments[i] = selection.Full
	}
	if moments, err = s.merge(moments, false, err); err != nil {
		return err
	}
	for i, m := range moments {
		job.Selections[i] = kernel.Selection{Moments: m, Full: m}
	}
	if local.Draws != nil {
		if err := s.mergeDraws(job, &local); err != nil {
			return err
		}
	}
	if listed > 0 {
		if err := s.mergeLists(job, &local, listed); err != nil {
			return err
		}
	}
	if job.Rank {
		return s.mergeRanks(job, &local, moments)
	}
	return nil
}

func (s *sharded) selectLocally(job *kernel.SelectJob) error {
	job.Selections = make([]kernel.Selection, len(job.Live))
	if s.Tokens > 0 {
		return s.local.Select(job)
	}
	for i := range job.Selections {
		job.Selections[i] = kernel.Selection{Moments: kernel.NoMoments(), Full: kernel.NoMoments()}
	}
	return nil
}

// gatherTokens returns what all ranks offer for each row, count each. An id of −1 offers nothing.
func (s *sharded) gatherTokens(rows, count int, offer func(row, j int) kernel.Token) ([][]kernel.Token, error) {
	packed := make([]float64, 0, 2*rows*count)
	for at := range rows * count {
		t := offer(at/count, at%count)
		packed = append(packed, float64(t.ID), t.Z)
	}
	all, err := gather(s.Group, packed, nil)
	tokens := make([][]kernel.Token, rows)
	for _, got := range all {
		for at := range rows * count {
			if id := got[2*at]; id >= 0 {
				tokens[at/count] = append(tokens[at/count], kernel.Token{ID: int32(id), Z: got[2*at+1]})
			}
		}
	}
	return tokens, err
}

func (s *sharded) mergeDraws(job, local *kernel.SelectJob) error {
	winners, err := s.gatherTokens(len(job.Live), 1, func(row, _ int) kernel.Token {
		if selection := local.Selections[row]; selection.Sum > 0 {
			return kernel.Token{ID: selection.Drawn.ID + int32(s.First), Z: selection.Drawn.Z}
		}
		return kernel.Token{ID: -1}
	})
	for i, tokens := range winners {
		best := math.Inf(-1)
		for _, t := range tokens { // by rising id, so the lower wins a tie
			noisy := t.Z
			if draw := job.Draws[i]; !draw.Greedy {
				noisy += kernel.Gumbel(kernel.NoiseBits(draw.Key, int(t.ID)))
			}
			if noisy > best {
				best, job.Selections[i].Drawn = noisy, t
			}
		}
	}
	return err
}

func (s *sharded) mergeLists(job, local *kernel.SelectJob, listed int) error {
	lists, err := s.gatherTokens(len(job.Live), listed, func(row, j int) kernel.Token {
		switch {
		case j >= local.K:
			return kernel.Token{ID: -1}
		case !(local.Selections[row].Sum > 0): // all forbidden, so the kernel has listed nothing
			return kernel.Token{ID: int32(s.First + j), Z: math.Inf(-1)}
		}
		t := local.Top[row*local.K+j]
		return kernel.Token{ID: t.ID + int32(s.First), Z: t.Z}
	})
	if err != nil {
		return err
	}
	var ranker ranking.Ranker[float64]
	for i, tokens := range lists {
		if !(job.Selections[i].Sum > 0) {
			continue // an error of the caller's to report
		}
		if job.TopK == 0 {
			ranking.Sort(tokens)
			job.Kept[i] = int32(copy(job.Top[i*job.K:][:job.K], tokens))
			continue
		}
		z := make([]float64, len(tokens))
		ids := make([]int32, len(tokens))
		for j, t := range tokens {
			z[j] = t.Z
			ids[j] = t.ID
		}
		ranker.Row(job, i, z, ids)
	}
	return nil
}

// mergeRanks takes a second pass, since only the target's own rank knew its logit in the first.
func (s *sharded) mergeRanks(job, local *kernel.SelectJob, moments []kernel.Moments) error {
	second := kernel.SelectJob{Batch: local.Batch, Rank: true, Pivots: make([]float64, len(moments))}
	for i, m := range moments {
		second.Pivots[i] = m.Target
	}
	err := s.selectLocally(&second)
	counts := make([]float64, len(moments))
	for i, selection := range second.Selections {
		if local.Targets[i] >= 0 {
			selection = local.Selections[i] // from the very arithmetic of the target's logit
		}
		if selection.Sum > 0 {
			counts[i] = float64(selection.Rank)
		}
	}
	all, err := gather(s.Group, counts, err)
	for i := range counts {
		job.Selections[i].Rank = 0
		for _, got := range all {
			job.Selections[i].Rank += int(got[i])
		}
	}
	return err
}
