// Package attentionplan divides the work of a GPU's attention kernels into tasks. It needs no GPU.
// No plan changes a bit of the forward pass, and the same job always gets the same plan.
package attentionplan

import (
	"cmp"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// TileRows is TILE in attention.cuh.
const TileRows = 64

// NoWindow is a window that is longer than any sequence.
const NoWindow = 1 << 30

// Shape is what a plan needs to know of an attention.
type Shape struct {
	Group   int32 // query heads for each key-value head
	KVHeads int32
	Window  int32
}

// ShapeOf returns the shape of an attention.
func ShapeOf(in *kernel.AttentionInput) Shape {
	return Shape{int32(in.Heads / in.KVHeads), int32(in.KVHeads), int32(min(cmp.Or(in.Window, NoWindow), NoWindow))}
}

func (s Shape) firstSeen(position int32) int32 { return max(0, position+1-s.Window) }

// Tiles is a job's rows, cut into tiles. It keeps its memory from job to job.
type Tiles struct {
	Shape
	Spans []kernel.Span // one for each tile. Without a cache, Pages is the number of its segment

	sequences  []sequence
	order      []int32 // of the segments
	queryTasks list[QueryTask]
	keyTasks   list[KeyTask]
	keySums    []KeyTask
}

// sequence is the tiles of one segment or span.
type sequence struct {
	first, end int32
	familyEnd  int32 // of a prefix: the end of the tiles of the segments that follow it
}

func (t *Tiles) reset(shape Shape) {
	t.Shape = shape
	t.Spans = t.Spans[:0]
	t.sequences = t.sequences[:0]
}

func (t *Tiles) cut(s kernel.Span) {
	first := int32(len(t.Spans))
	for ; s.Len > 0; s.Len -= TileRows {
		tile := s
		tile.Len = min(TileRows, s.Len)
		t.Spans = append(t.Spans, tile)
		s.First += TileRows
		s.Position += TileRows
	}
	end := int32(len(t.Spans))
	t.sequences = append(t.sequences, sequence{first, end, end})
}

// CutSpans starts on a job with a cache.
func (t *Tiles) CutSpans(shape Shape, spans []kernel.Span) {
	t.reset(shape)
	for _, s := range spans {
		t.cut(s)
	}
}

// CutSegments starts on a packed job. It puts the tiles of a prefix just before those of the segments that follow it.
func (t *Tiles) CutSegments(shape Shape, segments []kernel.Segment) {
	t.reset(shape)
	t.order = t.order[:0]
	for i := range segments {
		t.order = append(t.order, int32(i))
	}
	start := func(i int32) int32 {
		if segments[i].PrefixLen > 0 {
			return segments[i].Prefix
		}
		return segments[i].First
	}
	slices.SortStableFunc(t.order, func(i, j int32) int { return cmp.Compare(start(i), start(j)) })

	prefix := 0
	for n, i := range t.order {
		s := segments[i]
		t.cut(kernel.Span{First: s.First, Len: s.Len, Position: s.PrefixLen, Pages: i})
		if s.PrefixLen == 0 {
			prefix = n
		}
		t.sequences[prefix].familyEnd = int32(len(t.Spans))
	}
}

// end returns the position after a tile's last.
func (t *Tiles) end(tile int32) int32 { return t.Spans[tile].Position + t.Spans[tile].Len }

// QueryTask is QueryTask in attention_roles.cuh.
type QueryTask struct{ Tile, Begin, End, From, To int32 }

func (q QueryTask) length() int32 { return q.To - q.From }

// QueryTasks lists tasks of at most so many steps, the longest first.
func (t *Tiles) QueryTasks(steps int32) []QueryTask {
	t.queryTasks.reset()
	for _, s := range t.sequences {
		all := (s.end - s.first) * t.Group
		for begin := int32(0); begin < all; begin += steps {
			end := min(begin+steps, all)
			from := t.firstSeen(t.Spans[s.first+begin/t.Group].Position)
			t.queryTasks.add(QueryTask{s.first, begin, end, from, t.end(s.first + (end-1)/t.Group)})
		}
	}
	return t.queryTasks.longestFirst()
}

// KeyTask is KeyTask in attention.cuh.
type KeyTask struct{ Tile, Tiles, Begin, End, Partial int32 }

func (k KeyTask) length() int32 { return k.End - k.Begin }

// MostPartials bounds the partial sums of a job, counted for each key-value head.
const MostPartials = 1024

// wholeKeyTasks calls f with a task for every so many tiles.
func (t *Tiles) wholeKeyTasks(tiles int32, f func(KeyTask)) {
	for _, s := range t.sequences {
		for first := s.first; first < s.end; first += tiles {
			last := min(first+tiles, s.end) - 1
			beyond := t.end(last) - 1 + t.Window // the first position that sees none of these keys
			end := s.familyEnd
			if beyond <= t.end(s.end-1) {
				end = s.first + ceilDiv(beyond-t.Spans[s.first].Position, TileRows)
			}
			f(KeyTask{first, last + 1 - first, 0, (end - first) * t.Group, -1})
		}
	}
}

// KeyTasks lists tasks of at most so many tiles, the longest first, and the tiles that had several.
//
// A shared prompt's keys are seen by many queries, and the whole device would wait for the block that
// had them all. So if mayCut, a task that has more than a fair share of the steps is cut.
func (t *Tiles) KeyTasks(tiles int32, mayCut bool) (tasks, sums []KeyTask) {
	const worthCutting = 16
	var total int64
	t.wholeKeyTasks(tiles, func(k KeyTask) { total += int64(k.Tiles*t.KVHeads) * int64(k.End) })
	fair := max(worthCutting, ceilDiv(2*total, MostPartials))

	t.keyTasks.reset()
	t.keySums = t.keySums[:0]
	var partial int32
	t.wholeKeyTasks(tiles, func(k KeyTask) {
		steps := int64(k.End)
		parts := ceilDiv(steps, fair)
		if parts == 1 || !mayCut {
			t.keyTasks.add(k)
			return
		}
		for i := range k.Tiles {
			t.keySums = append(t.keySums, KeyTask{k.Tile + i, k.Tiles, partial + i, partial + int32(parts)*k.Tiles, -1})
		}
		for i := range parts {
			t.keyTasks.add(KeyTask{k.Tile, k.Tiles, int32(i * steps / parts), int32((i + 1) * steps / parts), partial})
			partial += k.Tiles
		}
	})
	return t.keyTasks.longestFirst(), t.keySums
}

// Task is a task of any kind.
type Task interface{ length() int32 }

// list is tasks of one kind. It keeps its memory from job to job.
type list[T Task] struct{ added, sorted []T }

func (l *list[T]) reset()     { l.added = l.added[:0] }
func (l *list[T]) add(task T) { l.added = append(l.added, task) }

// longestFirst returns the tasks by classes of length, and otherwise as they were added. Every layer makes its
// plan anew, and a sort that compares would take longer than the kernels of a short batch.
func (l *list[T]) longestFirst() []T {
	const classes = 128
	longest := int64(1)
	for _, task := range l.added {
		longest = max(longest, int64(task.length()))
	}
	factor := classes << 32 / longest
	class := func(task T) int64 { return classes - int64(task.length())*factor>>32 }

	var starts [classes + 2]int
	for _, task := range l.added {
		starts[class(task)+1]++
	}
	for i := range classes {
		starts[i+1] += starts[i]
	}
	l.sorted = append(l.sorted[:0], l.added...)
	for _, task := range l.added {
		next := &starts[class(task)]
		l.sorted[*next] = task
		*next++
	}
	return l.sorted
}

// Together returns how many key-value heads should be worked on at a time: as few as keep all the
// blocks busy for as long as the longest task takes.
func Together[T Task](tasks []T, kvHeads, blocks int) int {
	total := 0
	for _, task := range tasks {
		total += int(task.length())
	}
	together := min(kvHeads, ceilDiv(blocks*int(tasks[0].length()), total))
	for kvHeads%together != 0 {
		together++
	}
	return together
}

func ceilDiv[N int | int32 | int64](n, d N) N { return (n + d - 1) / d }
