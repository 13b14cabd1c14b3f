package rl

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"encoding/json"
	"slices"

	"github.com/logitless/logitless/dist"
)

// part returns part i of items cut into n nearly equal runs.
func part[T any](items []T, i, n int) []T { return items[len(items)*i/n : len(items)*(i+1)/n] }

// gather returns every rank's groups, in order of rank, or an error on all if any
// passes one. Samples are small beside gradients, and a rank that has them all can
// make every decision of a step just as a single process would.
func gather[G []Sample | *group](ranks dist.Group, own []G, failure error) ([]G, error) {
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
	var groups []G
	for data := range slices.Chunk(all, size) {
		var theirs []G
		if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&theirs); err != nil {
			return nil, err
		}
		groups = append(groups, theirs...)
	}
	return groups, nil
}

// GobEncode lets a chat pass between processes, whatever the types of its Variables.
func (c Chat) GobEncode() ([]byte, error) { return json.Marshal(c) }

// GobDecode undoes GobEncode.
func (c *Chat) GobDecode(data []byte) error { return json.Unmarshal(data, c) }

// UnmarshalJSON gives the Variables as [json.RawMessage], so that a template reads what it read before.
func (c *Chat) UnmarshalJSON(data []byte) error {
	type plain Chat
	var raw struct {
		Options struct{ Variables map[string]json.RawMessage }
	}
	if err := cmp.Or(json.Unmarshal(data, (*plain)(c)), json.Unmarshal(data, &raw)); err != nil {
		return err
	}
	for name, value := range raw.Options.Variables {
		c.Options.Variables[name] = value
	}
	return nil
}
