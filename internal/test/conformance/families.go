package conformance

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// family gives the length of a prompt, and of each completion that follows it.
type family struct {
	prompt      int
	completions []int
}

func prompt(length int, completions ...int) family { return family{length, completions} }

// families numbers the rows of prompts and completions. Each has its rows once, and a job lists those that it takes.
type families struct {
	prompts       [][]int
	completions   [][][]int // by prompt
	rows, longest int
}

func newFamilies(list ...family) *families {
	s := new(families)
	take := func(length int) []int {
		s.rows += length
		return counting(s.rows-length, length)
	}
	for _, f := range list {
		s.prompts = append(s.prompts, take(f.prompt))
		s.longest = max(s.longest, f.prompt)
		var completions [][]int
		for _, length := range f.completions {
			completions = append(completions, take(length))
			s.longest = max(s.longest, f.prompt+length)
		}
		s.completions = append(s.completions, completions)
	}
	return s
}

// whole returns each prompt joined to each of its completions, or alone if it has none.
func (s *families) whole() (all [][]int) {
	for i, p := range s.prompts {
		if s.completions[i] == nil {
			all = append(all, p)
		}
		for _, c := range s.completions[i] {
			all = append(all, slices.Concat(p, c))
		}
	}
	return all
}

// packing is the rows of a job on segments.
type packing struct {
	rows     []int
	segments []kernel.Segment
}

// add appends a segment that follows prefix, which may be the zero Segment.
func (p *packing) add(rows []int, prefix kernel.Segment) kernel.Segment {
	s := kernel.Segment{First: int32(len(p.rows)), Len: int32(len(rows)), Prefix: prefix.First, PrefixLen: prefix.Len}
	p.rows = append(p.rows, rows...)
	p.segments = append(p.segments, s)
	return s
}

// packed has every row once, and in order.
func (s *families) packed() (p packing) {
	for i, rows := range s.prompts {
		prefix := p.add(rows, kernel.Segment{})
		for _, c := range s.completions[i] {
			p.add(c, prefix)
		}
	}
	return p
}

// interleaved has all the prompts first, and then takes their completions in turn.
func (s *families) interleaved() (p packing) {
	most := 0
	for i, rows := range s.prompts {
		p.add(rows, kernel.Segment{})
		most = max(most, len(s.completions[i]))
	}
	for turn := range most {
		for i, completions := range slices.Backward(s.completions) {
			if turn < len(completions) {
				p.add(completions[turn], p.segments[i])
			}
		}
	}
	return p
}

// cut packs whole sequences. Each has a prefix of its own, of the length that at gives, unless that is 0.
func cut(whole [][]int, at func(length int) int) (p packing) {
	for _, rows := range whole {
		var prefix kernel.Segment
		if n := at(len(rows)); n > 0 {
			prefix = p.add(rows[:n], prefix)
		}
		p.add(rows[prefix.Len:], prefix)
	}
	return p
}

// repackings are other packings, in which each row must have the same result.
func (s *families) repackings(tr *trial) map[string]packing {
	whole := s.whole()
	uncut := func(int) int { return 0 }
	return map[string]packing{
		"interleaved":         s.interleaved(),
		"without prefixes":    cut(whole, uncut),
		"with other prefixes": cut(whole, tr.rng.IntN),
		"alone and cut short": cut([][]int{whole[0][:len(whole[0])-1]}, uncut),
	}
}
