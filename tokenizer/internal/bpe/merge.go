package bpe

// window is how many characters of a long word are merged at a time.
const window = 256

// token is a token of a word, with the index of its first character.
type token struct {
	id    int32
	start int
}

// mergeWord sets e.tokens to the encoding of e.chars.
//
// It goes window by window, so that the time is linear in the length of the word. That is exact, because a list of
// tokens is an encoding if and only if each two neighbours are the encoding of their own text. So it is enough to merge
// each window together with the last few tokens before it, and to take in more of them until the first comes out as it
// was.
func (e *Encoder) mergeWord() {
	e.tokens = e.tokens[:0]
	for done := 0; done < len(e.chars); done += window {
		end := min(done+window, len(e.chars))
		for overlap := 4; !e.extend(max(len(e.tokens)-overlap, 0), end); {
			overlap *= 2
		}
	}
}

// extend replaces the tokens after the first keep by the encoding of the characters from there to end.
// It reports false, and changes nothing, if that encoding might not fit the tokens that are kept.
func (e *Encoder) extend(keep, end int) bool {
	start := 0
	if keep > 0 {
		start = e.tokens[keep].start
	}
	e.mergeAll(e.chars[start:end])
	if keep > 0 && e.nodes[0].id != e.tokens[keep].id {
		return false
	}
	e.tokens = e.tokens[:keep]
	for i := int32(0); i != none; i = e.nodes[i].next {
		e.tokens = append(e.tokens, token{e.nodes[i].id, start + int(i)})
	}
	return true
}

// node is a token in a doubly linked list.
type node struct {
	id, prev, next int32
	merge          merge // with the next token; its rank is none if they have none
}

// mergeAll applies every merge to chars, and leaves the result in the list that starts at e.nodes[0].
func (e *Encoder) mergeAll(chars []int32) {
	e.nodes = e.nodes[:0]
	for i, id := range chars {
		e.nodes = append(e.nodes, node{id: id, prev: int32(i - 1), next: int32(i + 1)})
	}
	e.nodes[len(chars)-1].next = none
	for i := range chars {
		e.findMerge(int32(i))
	}
	for len(e.queue) > 0 {
		// A merge is still queued after one of its tokens has changed.
		if rank, i := e.queue.pop(); e.nodes[i].merge.rank == rank {
			e.join(i)
		}
	}
}

// findMerge looks up the merge of node i with the next, and queues it.
func (e *Encoder) findMerge(i int32) {
	n := &e.nodes[i]
	n.merge.rank = none
	if n.next == none {
		return
	}
	if m, ok := e.merges[pair{n.id, e.nodes[n.next].id}]; ok {
		n.merge = m
		e.queue.push(m.rank, i)
	}
}

// join merges node i with the next.
func (e *Encoder) join(i int32) {
	left := &e.nodes[i]
	right := &e.nodes[left.next]
	left.id = left.merge.result
	left.next = right.next
	right.merge.rank = none
	if left.next != none {
		e.nodes[left.next].prev = i
	}
	if left.prev != none {
		e.findMerge(left.prev)
	}
	e.findMerge(i)
}

// queue is a binary heap of merges, ordered by rank and then by position. container/heap would allocate for each.
type queue []int64

func (q *queue) push(rank, position int32) {
	h := append(*q, int64(rank)<<32|int64(position))
	for i := len(h) - 1; i > 0 && h[i] < h[(i-1)/2]; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	*q = h
}

func (q *queue) pop() (rank, position int32) {
	h := *q
	least := h[0]
	h[0], h = h[len(h)-1], h[:len(h)-1]
	for i, child := 0, 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1] < h[child] {
			child++
		}
		if h[i] <= h[child] {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	*q = h
	return int32(least >> 32), int32(least)
}
