package attentionplan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

// check runs a test on a hundred seeds.
func check(t *testing.T, test func(t *testing.T, r *rand.Rand)) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func between(r *rand.Rand, lo, hi int32) int32 { return lo + r.Int32N(hi+1-lo) }

func anyShape(r *rand.Rand) Shape {
	window := []int32{NoWindow, NoWindow, 1, 64, 65, 200, 900}[r.IntN(7)]
	return Shape{Group: between(r, 1, 19), KVHeads: between(r, 1, 4), Window: window}
}

// anySegments has all the prompts first, and then completions of any of them.
func anySegments(r *rand.Rand) (segments []kernel.Segment) {
	prompts, row := between(r, 1, 3), int32(0)
	for i := range prompts + between(r, 0, 6) {
		s := kernel.Segment{First: row, Len: between(r, 1, 500)}
		if i >= prompts {
			prompt := segments[between(r, 0, prompts-1)]
			s.Prefix, s.PrefixLen = prompt.First, prompt.Len
		}
		segments = append(segments, s)
		row += s.Len
	}
	return segments
}

func TestQueryTasksTakeEveryStepOnce(t *testing.T) {
	check(t, func(t *testing.T, r *rand.Rand) {
		var tiles Tiles
		tiles.CutSegments(anyShape(r), anySegments(r))
		taken := make([]int, len(tiles.Spans)*int(tiles.Group))
		for _, task := range tiles.QueryTasks(2) {
			for step := task.Begin; step < task.End; step++ {
				span := tiles.Spans[task.Tile+step/tiles.Group]
				taken[task.Tile*tiles.Group+step]++
				require.Equal(t, tiles.Spans[task.Tile].Pages, span.Pages, "its segment")
				require.LessOrEqual(t, task.From, max(0, span.Position-tiles.Window+1))
				require.GreaterOrEqual(t, task.To, span.Position+span.Len)
			}
			require.Less(t, task.To-task.From, tiles.Window+2*TileRows, "it reads no more than its window")
		}
		require.NotContains(t, taken, 0)
		require.NotContains(t, taken, 2)
	})
}

func TestKeyTasksMeetEveryQueryThatSeesThem(t *testing.T) {
	check(t, func(t *testing.T, r *rand.Rand) {
		var tiles Tiles
		segments := anySegments(r)
		tiles.CutSegments(anyShape(r), segments)
		tasks, sums := tiles.KeyTasks(between(r, 1, 2), true)

		met := map[[2]int32]int32{} // by the tile of keys and that of queries
		written := map[int32]int32{}
		for _, task := range tasks {
			for i := range task.Tiles {
				for step := task.Begin; step < task.End; step++ {
					met[[2]int32{task.Tile + i, task.Tile + step/tiles.Group}]++
				}
				if task.Partial >= 0 {
					written[task.Partial+i] = task.Tile + i
				}
			}
		}
		for k, keys := range tiles.Spans {
			for q, queries := range tiles.Spans {
				own, other := segments[keys.Pages], segments[queries.Pages]
				related := own == other || other.PrefixLen > 0 && other.Prefix == own.First
				distance := queries.Position - (keys.Position + keys.Len - 1)
				switch heads := met[[2]int32{int32(k), int32(q)}]; {
				case !related:
					require.Zero(t, heads)
				case queries.Position >= keys.Position && distance < tiles.Window:
					require.Equal(t, tiles.Group, heads)
				}
			}
		}

		require.LessOrEqual(t, len(written)*int(tiles.KVHeads), MostPartials)
		added := map[int32]int32{}
		for _, sum := range sums {
			for i := sum.Begin; i < sum.End; i += sum.Tiles {
				added[i] = sum.Tile
			}
		}
		require.Equal(t, written, added)
	})
}

func TestAWindowBoundsTheSteps(t *testing.T) {
	var tiles Tiles
	tiles.CutSegments(Shape{Group: 1, KVHeads: 1, Window: 512}, []kernel.Segment{{Len: 1 << 14}})
	tasks, _ := tiles.KeyTasks(1, false)
	assert.EqualValues(t, 1+512/TileRows, tasks[0].End)
}

func TestTheLongestTasksComeFirst(t *testing.T) {
	var l list[KeyTask]
	for i, steps := range []int32{3, 90, 1, 90, 40} {
		l.add(KeyTask{Tile: int32(i), End: steps})
	}
	var order []int32
	for _, task := range l.longestFirst() {
		order = append(order, task.Tile)
	}
	assert.Equal(t, []int32{1, 3, 4, 0, 2}, order)
	assert.Equal(t, 1, Together(l.sorted, 6, 2))
	assert.Equal(t, 6, Together(l.sorted, 6, 9), "4 would not divide the heads")
}

// batch is spans of one row. Its table leaves out the pages before their windows.
type batch struct {
	spans []kernel.Span
	table []int32
	pages int32
}

// addGroup adds a row at each of these positions, all of which share the whole pages of a prompt.
func (b *batch) addGroup(shape Shape, prompt int32, positions ...int32) {
	shared := b.pages
	b.pages += prompt / kernel.PageSize
	for _, position := range positions {
		first := shape.firstSeen(position) / kernel.PageSize
		b.spans = append(b.spans, kernel.Span{Len: 1, Position: position, Pages: int32(len(b.table)) - first})
		for i := first; i <= position/kernel.PageSize; i++ {
			page := shared + i
			if i >= prompt/kernel.PageSize {
				page = b.pages
				b.pages++
			}
			b.table = append(b.table, page)
		}
	}
}

func anyBatch(r *rand.Rand, shape Shape) (b batch) {
	for range between(r, 1, 3) {
		prompt := between(r, 1, 3000)
		positions := make([]int32, between(r, 1, 5))
		for i := range positions {
			positions[i] = prompt + between(r, 0, 700)
		}
		b.addGroup(shape, prompt, positions...)
	}
	return b
}

func TestDecodingSeesEveryKeyOnce(t *testing.T) {
	check(t, func(t *testing.T, r *rand.Rand) {
		d := Decoding{Shape: anyShape(r), Multiprocessors: int(between(r, 1, 200))}
		d.Blocks = d.Multiprocessors * int(between(r, 1, 2))
		b := anyBatch(r, d.Shape)
		d.MostParts = PartsFor(len(b.spans), len(b.table)) / int(between(r, 1, 3))
		d.Plan(b.spans, b.table)
		require.LessOrEqual(t, len(d.Tasks), d.MostTasks(len(b.spans)))

		seen := make([]int32, len(b.spans)*int(d.Group))
		parts := map[[2]int32]bool{} // by part and head
		for _, task := range d.Tasks {
			require.LessOrEqual(t, task.Count, int32(mostQueries))
			for query := task.First; query < task.First+task.Count; query++ {
				row := query / d.Group
				span := b.spans[row]
				from := d.firstSeen(span.Position)
				seen[query] += task.To - task.From
				require.True(t, from <= task.From && task.To <= span.Position+1)
				require.Equal(t, min(task.To, span.Position), task.Cached)
				first, end := task.From/kernel.PageSize, ceilDiv(task.To, kernel.PageSize)
				require.Equal(t, b.table[span.Pages+first:span.Pages+end], b.table[task.Pages+first:task.Pages+end])
				for n := stretchOf(task.From); task.IsPart == 1 && n <= stretchOf(task.To-1); n++ {
					part := [2]int32{d.FirstParts[row] + n - stretchOf(from), query % d.Group}
					require.True(t, !parts[part] && int(part[0]) < d.MostParts)
					parts[part] = true
				}
			}
		}
		for query, keys := range seen {
			require.Equal(t, min(d.Window, b.spans[query/int(d.Group)].Position+1), keys)
		}
	})
}

func decodingOnACard() Decoding {
	shape := Shape{Group: 2, KVHeads: 8, Window: NoWindow}
	return Decoding{Shape: shape, Multiprocessors: 128, Blocks: 128, MostParts: 1000}
}

func TestRowsStayWholeIfTheyFillTheCardEvenly(t *testing.T) {
	for rows, whole := range map[int]bool{16: true, 32: true, 17: false, 4: false} {
		d := decodingOnACard()
		var b batch
		b.addGroup(d.Shape, 256, slices.Repeat([]int32{3000}, rows)...)
		d.Plan(b.spans, b.table)
		assert.Equal(t, whole, len(d.Tasks) == rows, "%d rows make %d tasks", rows, len(d.Tasks))
	}
}

func TestABlockTakesLongAndShortTasksByTurns(t *testing.T) {
	d := decodingOnACard()
	var b batch
	for i := range int32(32) {
		b.addGroup(d.Shape, 1, 64*i+63)
	}
	d.MostParts = 0
	d.Plan(b.spans, b.table)
	for i, task := range d.Tasks[:16] {
		assert.InDelta(t, 64*33, task.length()+d.Tasks[16+i].length(), 128)
	}
}

func TestDecodingFillsTheCardAndSharesAPrompt(t *testing.T) {
	d := decodingOnACard()
	var alone, group batch
	alone.addGroup(d.Shape, 8000, 8000)
	d.Plan(alone.spans, alone.table)
	assert.Len(t, d.Tasks, 16)

	group.addGroup(d.Shape, 1024, 1030, 1030, 1030, 1030, 1030, 1030, 1030, 1030)
	d.Plan(group.spans, group.table)
	var read int32
	for _, task := range d.Tasks {
		read += task.length()
	}
	assert.EqualValues(t, 1024+8*7, read)
}
