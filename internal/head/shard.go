package head

import (
	"errors"
	"fmt"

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
	Agree(description string, digest uint32, err error) error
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
		return fmt.Errorf("the shard holds %d tokens, but Head.Weight has room for %d and Head.Vocab is %d",
			here, p.shape.V, p.spec.Head.Vocab)
	case (o.TopP < 1 || o.Has(RowTopP)) && o.TopK == 0 && !o.Has(Candidates):
		return errors.New("options WithTopP and WithRowTopP need whole rows of logits on a sharded head: " +
			"add WithTopK, or gather the logits")
	}
	p.shape.Vocab = here
	p.heads = o.Shard.Heads(p.backend)
	p.Ordered = true
	p.Agree = func(digest uint32, err error) error { return o.Shard.Agree(p.describe(), digest, err) }
	return nil
}

func (p *Plan) describe() string {
	o := &p.spec.Options
	text := fmt.Sprintf("%s with hidden %v of %v, vocabulary %d, scale %v, softcap %v, temperature %v, top-k %d, "+
		"top-p %v, ignore index %d, gradient %t",
		p.spec.Name, p.spec.Hidden.Shape(), p.Dtype, p.Vocab, p.shape.Scale, p.shape.Softcap,
		o.Temperature, o.TopK, o.TopP, o.IgnoreIndex, p.Training())
	if p.Settings != nil {
		text += ", " + p.Settings()
	}
	return text
}
