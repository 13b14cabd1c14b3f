package head

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"

	"github.com/logitless/logitless/internal/kernel"
)

// Shard is one rank's part of a head that is split by vocabulary.
type Shard interface {
	// Tokens returns how many tokens this rank holds, and how many all do.
	Tokens() (here, total int, err error)

	// Heads returns kernels that take ids of the whole vocabulary and give the
	// results of the whole head. Every call of theirs is collective, and its
	// HeadShape.Vocab counts this rank's tokens, which may be none.
	Heads(local kernel.Backend) kernel.Heads

	// Agree returns an error on every rank if any has one, or if their
	// descriptions of the op or the digests of its inputs differ.
	Agree(description string, digest uint64, err error) error
}

func (p *Plan) shard() (err error) {
	o := &p.spec.Options
	if !o.Has(Sharded) {
		return nil
	}
	var here int
	if here, p.Vocab, err = o.Shard.Tokens(); err != nil {
		return err
	}
	switch {
	case here > p.shape.V || p.spec.Head.Vocab != 0 && p.spec.Head.Vocab != here:
		return fmt.Errorf("the shard holds %d tokens, but Head.Weight has room for %d and Head.Vocab is %d", here, p.shape.V, p.spec.Head.Vocab)
	case (o.TopP < 1 || o.Has(RowTopP)) && o.TopK == 0 && !o.Has(Candidates):
		return errors.New("options WithTopP and WithRowTopP need whole rows of logits on a sharded head: add WithTopK, or gather the logits")
	}
	p.shape.Vocab, p.heads, p.Ordered = here, o.Shard.Heads(p.backend), true
	p.Agree = func(err error) error {
		description := fmt.Sprintf("%s with hidden %v of %v, vocabulary %d, scale %v, softcap %v, top-k %d, top-p %v, gradient %t",
			p.spec.Name, p.spec.Hidden.Shape(), p.Dtype, p.Vocab, p.shape.Scale, p.shape.Softcap, o.TopK, o.TopP, p.Training())
		if err != nil {
			return o.Shard.Agree(description, 0, err)
		}
		return o.Shard.Agree(description, p.digest(), nil)
	}
	return nil
}

// digest hashes the ids and settings that all ranks must share.
func (p *Plan) digest() uint64 {
	h, b := fnv.New64a(), p.batch(p.Live)
	// A hash's Write never fails.
	_ = binary.Write(h, binary.LittleEndian, b.Live)
	_ = binary.Write(h, binary.LittleEndian, b.Targets)
	_ = binary.Write(h, binary.LittleEndian, b.InvTemp)
	if p.seeds != nil {
		for _, row := range p.Live {
			_ = binary.Write(h, binary.LittleEndian, p.seeds.Data[row])
		}
	}
	for _, list := range p.lists {
		for _, row := range p.Live {
			if _ = binary.Write(h, binary.LittleEndian, list.of(row)); !list.perRow {
				break
			}
		}
	}
	return h.Sum64()
}
