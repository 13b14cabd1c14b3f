package main

// rates are the most bytes and operations a second.
type rates struct{ bytes, operations float64 }

// limit returns the least seconds that a row could take with completions of those lengths, or 0 if it has no limit.
func (r row) limit(lengths [][]int, peak rates) float64 {
	m := r.Model
	weights := m.Weights()
	tokens := float64(r.Count * r.Tokens)
	attention := 2 * float64(m.AttentionLayers()*m.Heads*m.HeadDim*r.Tokens) // operations for the average token
	switch {
	case r.generates():
		body := weights - float64(m.Vocab*m.Hidden)
		return tokens*(2*body+attention)/peak.operations + r.positionsLimit(lengths, peak)
	case r.Kind == "train" && r.rank == 0:
		return 3*tokens*(2*weights+attention)/peak.operations + 30*weights/peak.bytes
	}
	return 0
}

// positionsLimit leaves out each completion's first token, which comes with the prompt.
func (r row) positionsLimit(lengths [][]int, peak rates) (seconds float64) {
	m := r.Model
	weights := m.Weights()
	cacheBytes := 4 * m.AttentionLayers() * m.KVHeads * m.HeadDim // of a token
	for position := 1; ; position++ {
		running, cached := 0, 0
		for _, group := range lengths {
			before := running
			for _, length := range group {
				if position < length {
					running++
				}
			}
			if running > before {
				cached += r.Tokens + (running-before)*position
			}
		}
		if running == 0 {
			return seconds
		}
		reading := (2*weights + float64(cached*cacheBytes+2*running*m.StateBytes())) / peak.bytes
		seconds += max(reading, 2*weights*float64(running)/peak.operations)
	}
}
