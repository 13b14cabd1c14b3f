package main

import (
	"fmt"

	"github.com/logitless/logitless/bench/internal/peer"
)

// peerRow is what scale.py is told of a row.
type peerRow struct {
	row
	Lengths [][]int
	Repeats int
}

// peer returns the peer's seconds for rows that share one. They are 0 if it has none, or fails.
func (s *settings) peer(rows []row, ours []outcome) ([]float64, error) {
	none := make([]float64, len(rows))
	python := map[string]string{"sample": s.vllm, "decode": s.vllm, "train": s.python}[rows[0].Kind]
	if python == "" || rows[0].rank > 0 || rows[0].Kind == "train" && rows[0].Model.DeltaHeads > 0 {
		return none, nil
	}
	var request []peerRow
	for i, r := range rows {
		request = append(request, peerRow{r, ours[i].lengths, s.repeats})
	}
	seconds, err := peer.Ask[[]float64](peer.Program{Python: python, Name: "scale.py", Log: s.log}, request, s.device)
	if err == nil && len(seconds) != len(rows) {
		err = fmt.Errorf("it gave %d times for %d rows", len(seconds), len(rows))
	}
	if err != nil {
		return none, fmt.Errorf("the peer of %s: %w", rows[0].text, err)
	}
	return seconds, nil
}
