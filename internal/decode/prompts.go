package decode

import (
	"context"

	"github.com/logitless/logitless/internal/kernel"
)

// start encodes the prompts of groups, and copies the last hidden state of each to
// d.hidden for all its sequences, from row first on.
func (d *Decoder) start(ctx context.Context, groups []*group, first int) error {
	var last []int32 // the row of this pass for each sequence from first on
	d.batch.Reset()
	flush := func() error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := d.encode(); err != nil || len(last) == 0 {
			return err
		}
		hidden, rows := d.hidden.Slice(first*d.head.H, (first+len(last))*d.head.H), last
		first, last = first+len(last), last[:0]
		return d.backend.GatherRows(hidden, d.encoded, rows, d.head.H)
	}
	for _, g := range groups {
		if err := d.cache.extend(&g.pages, len(g.Prompt)); err != nil {
			return err
		}
		for done := 0; done < len(g.Prompt); {
			if len(d.batch.Tokens) == PromptRows {
				if err := flush(); err != nil {
					return err
				}
			}
			end := min(len(g.Prompt), done+PromptRows-len(d.batch.Tokens))
			d.batch.AddSpan(g.Prompt[done:end], done, g.pages)
			done = end
		}
		for range g.sequences {
			last = append(last, int32(len(d.batch.Tokens)-1))
		}
	}
	if err := flush(); err != nil {
		return err
	}
	for _, g := range groups {
		if err := d.share(g); err != nil {
			return err
		}
	}
	return nil
}

// encode runs the batch, if it has rows, and empties it.
func (d *Decoder) encode() error {
	if len(d.batch.Tokens) == 0 {
		return nil
	}
	defer d.batch.Reset()
	d.batch.Cache = d.cache.pages
	return d.runner.Forward(&d.batch, kernel.Buffer{}, d.encoded)
}

// share hands the pages of a prompt to its sequences. They all write to the page
// in which it ends, so each needs that for itself.
func (d *Decoder) share(g *group) (err error) {
	whole, all := len(g.Prompt)/kernel.PageSize, g.pages
	g.pages = all[:whole]
	for i, seq := range g.sequences {
		seq.pages = append(seq.pages, all...)
		if i > 0 && len(all) > whole {
			if seq.pages[whole], err = d.cache.clone(all[whole]); err != nil {
				return err
			}
		}
	}
	return nil
}
