package head

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// padding fills up a list of ids that is shorter than others.
const padding = -1

// IDs is a list of tokens, for all rows or for each.
type IDs struct {
	K int

	plan      *Plan
	heads     kernel.Heads
	name      string
	input     *graph.List[int] // nil lists every token
	perRow    bool
	exclusive bool // the list is the whole policy: it has the target, and no repeats
	ids       []int32
	seen      []bool // by token; all false between calls

	projection
}

// ListIDs declares a list of tokens, which is checked on each run.
func (p *Plan) ListIDs(name string, n *gorgonia.Node) (*IDs, error) {
	if err := graph.CheckNode(name, n, graph.Integers); err != nil {
		return nil, err
	}
	shape := n.Shape()
	if len(shape) == 0 || len(shape) > 1 && !slices.Equal(shape[:len(shape)-1], p.Lead) {
		return nil, fmt.Errorf("%s has shape %v, want (K), or %v followed by K", name, shape, p.Lead)
	}
	list := &IDs{
		K: shape[len(shape)-1], plan: p, heads: p.heads, name: name, perRow: len(shape) > 1,
		input: graph.HostInput[int](p.Op, name, n),
	}
	p.lists = append(p.lists, list)
	return list, graph.CheckShape("the result", slices.Concat(p.Lead, []int{list.K}))
}

// LocalTokens lists every token that this process holds of a sharded head, for
// Logits alone, which is then no collective. K is 0 if it holds none.
func (p *Plan) LocalTokens() *IDs { return &IDs{K: p.shape.Vocab, plan: p, heads: p.backend} }

// of returns the list of a live row.
func (l *IDs) of(row int32) []int32 {
	if l.perRow {
		return l.ids[int(row)*l.K:][:l.K]
	}
	return l.ids
}

func (l *IDs) read() error {
	p := l.plan
	inRange := toInt32(resize(&l.ids, len(l.input.Data)), l.input.Data, p.Vocab)
	if inRange && !l.exclusive {
		return nil
	}
	if !l.perRow {
		if err := l.check(l.input.Data); err != nil {
			return err
		}
	}
	for _, row := range p.Live {
		if l.perRow {
			if err := l.check(l.input.Data[int(row)*l.K:][:l.K]); err != nil {
				return p.At(row, err)
			}
		}
		targets := p.targets.Data
		if l.exclusive && targets != nil && !slices.Contains(l.of(row), int32(targets[row])) {
			return p.At(row, fmt.Errorf("target id %d is not among %s", targets[row], l.name))
		}
	}
	return nil
}

// toInt32 copies ids, and reports whether all are tokens of the vocabulary. It has
// no branch and takes four at a time, since a GPU waits for it.
func toInt32(to []int32, ids []int, vocab int) bool {
	var signs int
	last := vocab - 1
	i := 0
	for to = to[:len(ids)]; i+4 <= len(ids); i += 4 {
		out := (*[4]int32)(to[i : i+4 : i+4])
		in := (*[4]int)(ids[i : i+4 : i+4])
		a, b, c, d := in[0], in[1], in[2], in[3]
		out[0], out[1], out[2], out[3] = int32(a), int32(b), int32(c), int32(d)
		signs |= a | b | c | d | (last - a) | (last - b) | (last - c) | (last - d)
	}
	for ; i < len(ids); i++ {
		to[i] = int32(ids[i])
		signs |= ids[i] | (last - ids[i])
	}
	return signs >= 0
}

func (l *IDs) check(list []int) error {
	vocab := l.plan.Vocab
	padded := 0
	for k, id := range list {
		if uint(id) < uint(vocab) {
			continue
		}
		if id != padding || !l.perRow {
			return fmt.Errorf("id %d, entry %d of %s, is outside the vocabulary of %d", id, k, l.name, vocab)
		}
		padded++
	}
	if padded == len(list) {
		return errors.New("the list in " + l.name + " is empty: it holds only -1")
	}
	if !l.exclusive {
		return nil
	}
	var err error
	seen := resize(&l.seen, l.plan.Vocab)
	for _, id := range list {
		if id == padding {
			continue
		}
		if seen[id] {
			err = fmt.Errorf("id %d is repeated in %s", id, l.name)
		}
		seen[id] = true
	}
	for _, id := range list {
		seen[max(id, 0)] = false
	}
	return err
}
