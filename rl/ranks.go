package rl

import (
	"bytes"
	"encoding/gob"
	"slices"

	"github.com/logitless/logitless/dist"
)

// part returns part i of items cut into n nearly equal runs.
func part[T any](items []T, i, n int) []T { return items[len(items)*i/n : len(items)*(i+1)/n] }

// gatherGroups returns every rank's groups, in order of rank, or an error on all if any
// passes one. Samples are small beside gradients, and a rank that has them all can
// make every decision of a step just as a single process would.
func gatherGroups(ranks dist.Group, own [][]Sample, failure error) ([][]Sample, error) {
	if ranks.Size() == 1 {
		return own, failure
	}
	var encoded bytes.Buffer
	if failure == nil {
		failure = gob.NewEncoder(&encoded).Encode(own)
	}
	if err := dist.Agree(ranks, failure); err != nil {
		return nil, err
	}
	sizes := make([]float64, ranks.Size())
	sizes[ranks.Rank()] = float64(encoded.Len())
	sizes, err := dist.Sum(ranks, sizes...)
	if err != nil {
		return nil, err
	}
	size := int(slices.Max(sizes))
	encoded.Write(make([]byte, size-encoded.Len()))
	all := make([]byte, size*ranks.Size())
	if err := ranks.AllGather(all, encoded.Bytes()); err != nil {
		return nil, err
	}
	var groups [][]Sample
	for data := range slices.Chunk(all, size) {
		var theirs [][]Sample
		if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&theirs); err != nil {
			return nil, err
		}
		groups = append(groups, theirs...)
	}
	return groups, nil
}
