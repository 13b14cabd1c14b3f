//go:build gpu

package cuda

import (
	"cmp"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// attentionPlan cuts a job's rows into tiles, and the work on their keys' gradients into tasks.
type attentionPlan struct {
	tiles []kernel.Span // Span in attention.cuh
	reach []int32       // for each tile, how many from it on have queries that see its keys
	order []int32       // of the segments

	tasks []keyTask
	sums  []keyTask // one for each tile that has several tasks
}

// keyTask is KeyTask in attention.cuh.
type keyTask struct{ tile, begin, end, partial int32 }

// mostKeyPartials bounds the partial sums of a job, counted for each key-value head.
const mostKeyPartials = 1024

func (p *attentionPlan) cut(s kernel.Span) {
	for done := int32(0); done < s.Len; done += attentionTile {
		p.tiles = append(p.tiles, kernel.Span{First: s.First + done, Len: min(attentionTile, s.Len-done), Position: s.Position + done, Pages: s.Pages})
	}
}

func (p *attentionPlan) cutSpans(spans []kernel.Span) {
	p.tiles = p.tiles[:0]
	for _, s := range spans {
		p.cut(s)
	}
}

// cutSegments puts the tiles of a prefix just before those of the segments that follow it.
func (p *attentionPlan) cutSegments(segments []kernel.Segment) {
	start := func(i int32) int32 {
		if segments[i].PrefixLen > 0 {
			return segments[i].Prefix
		}
		return segments[i].First
	}
	for i := range resize(&p.order, len(segments)) {
		p.order[i] = int32(i)
	}
	slices.SortStableFunc(p.order, func(i, j int32) int { return cmp.Compare(start(i), start(j)) })
	p.tiles = p.tiles[:0]
	for _, i := range p.order {
		p.cut(kernel.Span{First: segments[i].First, Len: segments[i].Len, Position: segments[i].PrefixLen, Pages: i})
	}

	resize(&p.reach, len(p.tiles))
	var ofSegment, ofFamily int32
	for t := len(p.tiles) - 1; t >= 0; t-- {
		tile, segment := p.tiles[t], segments[p.tiles[t].Pages]
		ofSegment, ofFamily = ofSegment+1, ofFamily+1
		if p.reach[t] = ofSegment; segment.PrefixLen == 0 {
			p.reach[t] = ofFamily
		}
		if tile.First == segment.First {
			ofSegment = 0
		}
		if tile.Position == 0 {
			ofFamily = 0
		}
	}
}

// fairSteps returns the most steps that a task should have. A shared prompt's keys
// are seen by many queries, and the whole device would wait for the block that had them
// all. Only tiles with more steps than this are cut, so they leave at most mostKeyPartials sums.
func (p *attentionPlan) fairSteps(heads int) int {
	const worthCutting = 16
	total := 0
	for _, reach := range p.reach {
		total += int(reach) * heads
	}
	return max(worthCutting, ceilDiv(2*total, mostKeyPartials))
}

// listKeyTasks lists tasks of at most longest steps, the longest first.
func (p *attentionPlan) listKeyTasks(group, longest int) {
	p.tasks, p.sums = p.tasks[:0], p.sums[:0]
	var partials int32
	for t, reach := range p.reach {
		steps := int(reach) * group
		parts := ceilDiv(steps, longest)
		if parts == 1 {
			p.tasks = append(p.tasks, keyTask{int32(t), 0, int32(steps), -1})
			continue
		}
		p.sums = append(p.sums, keyTask{int32(t), partials, partials + int32(parts), -1})
		for i := range parts {
			p.tasks = append(p.tasks, keyTask{int32(t), int32(i * steps / parts), int32((i + 1) * steps / parts), partials})
			partials++
		}
	}
	slices.SortFunc(p.tasks, func(a, b keyTask) int { return cmp.Compare(b.end-b.begin, a.end-a.begin) })
}
