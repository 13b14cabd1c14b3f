package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// frame is what the post-processor puts around the ids of a text.
type frame struct{ before, after []int }

func (f frame) around(ids []int) []int {
	return append(slices.Insert(ids, 0, f.before...), f.after...)
}

// newFrame reads the parts of a post-processor, for a vocabulary of the given size.
func newFrame(parts []*part, size int) (f frame, err error) {
	templates := 0
	for _, p := range parts {
		switch p.Type {
		case "ByteLevel": // it changes only the offsets of tokens
		case "TemplateProcessing":
			templates++
			if templates > 1 {
				return f, errors.New(`a second post_processor "TemplateProcessing" is not supported`)
			}
			if f, err = templateFrame(p); err != nil {
				return f, err
			}
		default:
			return f, unsupported("post_processor", p.Type)
		}
	}
	for _, id := range slices.Concat(f.before, f.after) {
		if id < 0 || id >= size {
			return f, fmt.Errorf("the post_processor adds the id %d, want 0 to %d", id, size-1)
		}
	}
	return f, nil
}

func templateFrame(p *part) (f frame, err error) {
	side := &f.before
	texts := 0
	for _, item := range p.Single {
		if item.SpecialToken == nil {
			side = &f.after
			texts++
			continue
		}
		token, ok := p.SpecialTokens[item.SpecialToken.ID]
		if !ok {
			return f, fmt.Errorf("the post_processor gives no id for %.50q", item.SpecialToken.ID)
		}
		*side = append(*side, token.IDs...)
	}
	if texts != 1 {
		return f, fmt.Errorf("the post_processor holds the text %d times, want once", texts)
	}
	return f, nil
}
