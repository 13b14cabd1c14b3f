package attentionplan

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

const (
	stretch     = 512 // STRETCH in attention_softmax.cuh
	mostQueries = 16  // QUERIES in attention_pages.cuh
)

// stretchOf returns the number of the stretch that holds a position. The first is cut in two.
func stretchOf(position int32) int32 {
	if position < stretch/2 {
		return 0
	}
	return 1 + position/stretch
}

func stretchStart(number int32) int32 { return max(number*stretch/2, (number-1)*stretch) }

// DecodeTask is Task in attention_pages.cuh.
type DecodeTask struct {
	First, Count int32
	From, To     int32
	Cached       int32
	Pages        int32
	IsPart       int64
}

func (d DecodeTask) length() int32 { return d.To - d.From }

// Decoding plans attention for spans of one row. Its settings hold for every position of a recording.
type Decoding struct {
	Shape
	Multiprocessors int
	Blocks          int // that run at once
	MostParts       int // that there is room for. The rows that find none left stay whole

	Tasks      []DecodeTask
	FirstParts []int32 // for each row that is split

	spans  []kernel.Span
	table  []int32
	pieces []DecodeTask // whole rows and single stretches
	latest []int        // for each stretch, its latest piece
	tasks  list[DecodeTask]
}

// PartsFor returns enough parts for so many rows, whose pages take so many entries of a table.
func PartsFor(rows, pages int) int { return pages*kernel.PageSize/stretch + 3*rows }

// MostTasks bounds the tasks of so many rows.
func (d *Decoding) MostTasks(rows int) int {
	return (d.MostParts + rows) * int(ceilDiv(d.Group, mostQueries))
}

// Plan sets Tasks and FirstParts. It leaves the rows whole if they fill the card evenly. Otherwise it gives each block
// one task if it can, or else makes them short, since the card waits for the few blocks that have one more.
func (d *Decoding) Plan(spans []kernel.Span, table []int32) {
	d.spans = spans
	d.table = table
	total, longest := 0, 0
	for _, s := range spans {
		keys := int(s.Position + 1 - d.firstSeen(s.Position))
		total += keys
		longest = max(longest, keys)
	}

	stretchesEach := ceilDiv(total*int(d.KVHeads), d.Blocks*stretch)
	d.planWith(stretchesEach*stretch, true)
	rounds := ceilDiv(len(spans)*int(d.KVHeads*ceilDiv(d.Group, mostQueries)), d.Multiprocessors)
	switch {
	case d.wholeIsFaster(max(longest, rounds*total/len(spans))):
		d.planWith(longest, false)
	case stretchesEach > d.shortTask() && len(d.Tasks)*int(d.KVHeads) > d.Blocks:
		d.planWith(d.shortTask()*stretch, true)
	}
	d.deal()
}

// shortTask returns how many stretches one has. A block idles between tasks, which costs more without a neighbour.
func (d *Decoding) shortTask() int {
	if d.Blocks == d.Multiprocessors {
		return 3
	}
	return 2
}

// wholeIsFaster compares the Tasks with whole rows, which give the busiest multiprocessor so many keys.
// Those need no merging, and find in the L2 cache much of what they have in common.
func (d *Decoding) wholeIsFaster(busiest int) bool {
	const splitting = 750 // what it costs, in keys for each multiprocessor
	keys := 0
	for _, task := range d.Tasks {
		keys += int(task.length() * d.KVHeads)
	}
	return busiest <= keys/d.Multiprocessors+splitting
}

// deal reverses every second round of the sorted tasks, so that a block's long one is followed by a short one.
func (d *Decoding) deal() {
	round := ceilDiv(d.Blocks, int(d.KVHeads))
	for first := round; first+round <= len(d.Tasks); first += 2 * round {
		slices.Reverse(d.Tasks[first : first+round])
	}
}

// planWith splits a row if it sees more than so many positions, or if it may share a stretch with a neighbour.
func (d *Decoding) planWith(longest int, mayShare bool) {
	d.pieces = d.pieces[:0]
	d.FirstParts = d.FirstParts[:0]
	used := 0
	previousIsSplit := false
	for row, s := range d.spans {
		from := d.firstSeen(s.Position)
		parts := int(stretchOf(s.Position) + 1 - stretchOf(from))
		wanted := int(s.Position+1-from) > longest || mayShare && d.sharesAny(row)
		split := wanted && used+parts <= d.MostParts
		d.FirstParts = append(d.FirstParts, int32(used))
		if split {
			d.addStretches(row, previousIsSplit)
			used += parts
		} else {
			d.add(row, from, s.Position+1, 0)
		}
		previousIsSplit = split
	}
	d.join(longest)
	d.Tasks = d.tasks.longestFirst()
}

func (d *Decoding) add(row int, from, to int32, isPart int64) {
	s := d.spans[row]
	piece := DecodeTask{int32(row) * d.Group, d.Group, from, to, min(to, s.Position), s.Pages, isPart}
	d.pieces = append(d.pieces, piece)
}

func (d *Decoding) addStretches(row int, previousIsSplit bool) {
	position := d.spans[row].Position
	from := d.firstSeen(position)
	for len(d.latest) <= int(stretchOf(position)) {
		d.latest = append(d.latest, 0)
	}
	for n := stretchOf(from); n <= stretchOf(position); n++ {
		if previousIsSplit && d.shares(row, n) {
			d.pieces[d.latest[n]].Count += d.Group
			continue
		}
		d.latest[n] = len(d.pieces)
		d.add(row, max(from, stretchStart(n)), min(position+1, stretchStart(n+1)), 1)
	}
}

// join puts the pieces together that have the same queries, as long as they take at most so many positions.
// It cuts them where they have more queries than a block takes.
func (d *Decoding) join(longest int) {
	d.tasks.reset()
	for rest := d.pieces; len(rest) > 0; {
		task := rest[0]
		for rest = rest[1:]; len(rest) > 0; rest = rest[1:] {
			next := rest[0]
			follows := next.First == task.First && next.Count == task.Count && next.From == task.To
			if !follows || int(next.To-task.From) > longest {
				break
			}
			task.To = next.To
			task.Cached = next.Cached
		}
		for end := task.First + task.Count; task.First < end; task.First += mostQueries {
			task.Count = min(mostQueries, end-task.First)
			d.tasks.add(task)
		}
	}
}

// sharesAny reports whether a row has the first stretch that it sees whole in common with a neighbour.
func (d *Decoding) sharesAny(row int) bool {
	from := d.firstSeen(d.spans[row].Position)
	n := stretchOf(from)
	if stretchStart(n) < from {
		n++
	}
	return d.shares(row, n) || d.shares(row+1, n)
}

// shares reports whether a row and the one before it both see the whole of a stretch, in the same pages.
func (d *Decoding) shares(row int, n int32) bool {
	if row == 0 || row == len(d.spans) {
		return false
	}
	pages := d.pagesOf(d.spans[row], n)
	return pages != nil && slices.Equal(pages, d.pagesOf(d.spans[row-1], n))
}

// pagesOf returns those of a stretch, or nil unless the row sees it all in the cache.
func (d *Decoding) pagesOf(s kernel.Span, n int32) []int32 {
	from, to := stretchStart(n), stretchStart(n+1)
	if from < d.firstSeen(s.Position) || to > s.Position {
		return nil
	}
	return d.table[s.Pages+from/kernel.PageSize : s.Pages+to/kernel.PageSize]
}
