package bpe

import (
	"container/heap"
	"context"
)

// Learn returns up to n merges, fewer if the words have become single tokens before that. Each joins the most
// frequent pair of neighbouring tokens, or among equals that of the lowest ids. The first 256 ids
// are the bytes, and each merge makes the next. So the order of the words makes no difference.
func Learn(ctx context.Context, counts map[string]int64, n int) (merges [][2]int, err error) {
	l := learner{pairs: map[[2]int32]*tally{}}
	for text, count := range counts {
		l.addWord(text, count)
	}
	for len(merges) < n {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		best := l.takeBest()
		if best == nil {
			break
		}
		for _, w := range best.words {
			l.join(w, best.ids, int32(256+len(merges)))
		}
		merges = append(merges, [2]int{int(best.ids[0]), int(best.ids[1])})
	}
	return merges, nil
}

type learner struct {
	words []countedWord
	pairs map[[2]int32]*tally

	// A pair gains all its occurrences in the merge that makes its newer token. It is queued
	// after that, and from then on can only fall, so the queue is corrected only at its top.
	fresh []*tally
	queue tallies
}

type countedWord struct {
	tokens []int32
	count  int64
}

// tally counts the occurrences of a pair of tokens.
type tally struct {
	ids    [2]int32
	count  int64
	queued int64   // the count by which the queue orders it
	words  []int32 // in which it occurs, or once did
}

func (l *learner) addWord(text string, count int64) {
	w := int32(len(l.words))
	tokens := make([]int32, len(text))
	for i := range len(text) {
		tokens[i] = int32(text[i])
		if i > 0 {
			l.gain(tokens[i-1], tokens[i], w, count)
		}
	}
	l.words = append(l.words, countedWord{tokens, count})
}

func (l *learner) gain(left, right, word int32, count int64) {
	ids := [2]int32{left, right}
	t := l.pairs[ids]
	if t == nil {
		t = &tally{ids: ids}
		l.pairs[ids] = t
		l.fresh = append(l.fresh, t)
	}
	t.count += count
	if n := len(t.words); n == 0 || t.words[n-1] != word {
		t.words = append(t.words, word)
	}
}

func (l *learner) lose(left, right int32, count int64) {
	ids := [2]int32{left, right}
	t := l.pairs[ids]
	if t == nil { // it is the pair that is being merged, as in "aaa"
		return
	}
	t.count -= count
	if t.count == 0 {
		t.words = nil
		delete(l.pairs, ids)
	}
}

// takeBest removes the most frequent pair, or returns nil if there is none.
func (l *learner) takeBest() *tally {
	for _, t := range l.fresh {
		l.enqueue(t)
	}
	l.fresh = l.fresh[:0]
	for len(l.queue) > 0 {
		t := heap.Pop(&l.queue).(*tally)
		if t.count == t.queued {
			delete(l.pairs, t.ids)
			return t
		}
		l.enqueue(t)
	}
	return nil
}

func (l *learner) enqueue(t *tally) {
	if t.count > 0 {
		t.queued = t.count
		heap.Push(&l.queue, t)
	}
}

// join replaces the pair in a word, from left to right, and moves the counts of its neighbours.
func (l *learner) join(w int32, pair [2]int32, joined int32) {
	old, count := l.words[w].tokens, l.words[w].count
	tokens := old[:0]
	for i := 0; i < len(old); i++ {
		if i+1 == len(old) || old[i] != pair[0] || old[i+1] != pair[1] {
			tokens = append(tokens, old[i])
			continue
		}
		if n := len(tokens); n > 0 {
			l.lose(tokens[n-1], pair[0], count)
			l.gain(tokens[n-1], joined, w, count)
		}
		if i+2 < len(old) {
			l.lose(pair[1], old[i+2], count)
			l.gain(joined, old[i+2], w, count)
		}
		tokens = append(tokens, joined)
		i++
	}
	l.words[w].tokens = tokens
}

// tallies is a heap with the next pair to merge on top.
type tallies []*tally

func (h tallies) Len() int      { return len(h) }
func (h tallies) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *tallies) Push(x any)   { *h = append(*h, x.(*tally)) }

func (h tallies) Less(i, j int) bool {
	a, b := h[i], h[j]
	switch {
	case a.queued != b.queued:
		return a.queued > b.queued
	case a.ids[0] != b.ids[0]:
		return a.ids[0] < b.ids[0]
	}
	return a.ids[1] < b.ids[1]
}

func (h *tallies) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
