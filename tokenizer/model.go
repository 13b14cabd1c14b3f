package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/tokenizer/internal/bpe"
)

// parseModel reads the model of tokenizer.json.
func parseModel(o checkpoint.Object) (c bpe.Config, err error) {
	var m struct {
		Type         string           `json:"type"` // older files have none
		Vocab        map[string]int32 `json:"vocab"`
		Merges       json.RawMessage  `json:"merges"`
		Unknown      string           `json:"unk_token"`
		FuseUnknown  bool             `json:"fuse_unk"`
		ByteFallback bool             `json:"byte_fallback"`
		IgnoreMerges bool             `json:"ignore_merges"`
		Dropout      float64          `json:"dropout"`
		WordPrefix   string           `json:"continuing_subword_prefix"`
		WordSuffix   string           `json:"end_of_word_suffix"`
	}
	switch err := field(o, "model", &m); {
	case m.Type != "" && m.Type != "BPE": // before err, since other models have other forms of vocabulary
		return c, unsupported("model", m.Type)
	case m.Merges == nil:
		return c, errors.New("it has no BPE model with merges, and no other model is supported")
	case err != nil:
		return c, err
	case m.Dropout != 0:
		return c, unsupported("model setting", "dropout")
	case m.WordPrefix != "":
		return c, unsupported("model setting", "continuing_subword_prefix")
	case m.WordSuffix != "":
		return c, unsupported("model setting", "end_of_word_suffix")
	}
	c = bpe.Config{
		Vocab: m.Vocab, Unknown: m.Unknown, FuseUnknown: m.FuseUnknown,
		ByteFallback: m.ByteFallback, WholeWords: m.IgnoreMerges,
	}
	if c.Merges, err = parseMerges(m.Merges); err != nil {
		return c, fmt.Errorf("merges: %w", err)
	}
	return c, nil
}

// parseMerges reads a list of ["a", "b"], or in older files of "a b".
func parseMerges(data json.RawMessage) (merges [][2]string, err error) {
	var lists [][]string
	if bytes.HasPrefix(bytes.TrimSpace(data[1:]), []byte(`"`)) {
		var lines []string
		err = json.Unmarshal(data, &lines)
		for _, line := range lines {
			lists = append(lists, strings.Split(line, " "))
		}
	} else {
		err = json.Unmarshal(data, &lists)
	}
	if err != nil {
		return nil, err
	}
	for i, tokens := range lists {
		if len(tokens) != 2 {
			return nil, fmt.Errorf("merge %d has %d tokens, want 2", i, len(tokens))
		}
		merges = append(merges, [2]string(tokens))
	}
	return merges, nil
}
