package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/logitless/logitless/internal/checkpoint"
)

// BPE describes a tokenizer that encodes the bytes of words by byte-pair encoding, as GPT-2's does.
type BPE struct {
	Tokens  []string // their bytes, by id; each of the 256 bytes is one
	Merges  [][2]int // pairs of ids that join into another token, in the order in which they apply
	Pattern string   // a regular expression that finds the words of a text; empty means GPT-2's
	End     string   // names the special token that ends a text, whose id follows those of Tokens
}

// New returns the tokenizer that b describes. It has no chat template: see [Tokenizer.WithChat].
func New(b BPE) (*Tokenizer, error) {
	f, err := b.files()
	if err != nil {
		return nil, fail(err)
	}
	t, err := f.open()
	return t, fail(err)
}

func (b BPE) files() (files, error) {
	model, err := b.model()
	if err != nil {
		return files{}, err
	}
	// Without merges, words make no difference.
	byteLevel := json.RawMessage(fmt.Sprintf(
		`{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": %t}`,
		b.Pattern == "" && len(b.Merges) > 0))
	spec := checkpoint.Object{"version": json.RawMessage(`"1.0"`), "pre_tokenizer": byteLevel, "decoder": byteLevel}
	if b.Pattern != "" {
		pattern, _ := json.Marshal(b.Pattern) // strings always encode
		split := fmt.Sprintf(`{"type": "Split", "pattern": {"Regex": %s}, "behavior": "Isolated", "invert": false}`,
			pattern)
		spec["pre_tokenizer"] = fmt.Appendf(nil, `{"type": "Sequence", "pretokenizers": [%s, %s]}`, split, byteLevel)
	}
	checkpoint.Set(spec, "model", model)
	checkpoint.Set(spec, "added_tokens", []listedToken{{len(b.Tokens), addedToken{Content: b.End, Special: true}}})

	config := checkpoint.Object{}
	checkpoint.Set(config, "tokenizer_class", "PreTrainedTokenizerFast")
	checkpoint.Set(config, "eos_token", b.End)
	checkpoint.Set(config, "clean_up_tokenization_spaces", false)
	checkpoint.Set(config, "model_input_names", []string{"input_ids", "attention_mask"})
	return files{byName: map[string][]byte{checkpoint.TokenizerFile: spec.Bytes(), configFile: config.Bytes()}}, nil
}

// model returns that of tokenizer.json.
func (b BPE) model() (checkpoint.Object, error) {
	ids := make(map[string]int, len(b.Tokens))
	for id, token := range b.Tokens {
		spelt := spellBytes(token)
		if _, twice := ids[spelt]; twice || token == "" {
			return nil, fmt.Errorf("BPE.Tokens[%d] is %.50q, want bytes that no other token has", id, token)
		}
		ids[spelt] = id
	}
	for value, char := range charOfByte {
		if _, ok := ids[string(char)]; !ok {
			return nil, fmt.Errorf("BPE.Tokens lacks the byte %#02x", value)
		}
	}
	if _, taken := ids[b.End]; taken {
		return nil, fmt.Errorf("BPE.End is %.50q, which is one of the Tokens", b.End)
	}
	if err := checkTokenText(b.End); err != nil {
		return nil, fmt.Errorf("BPE.End: %w", err)
	}
	merges := make([][2]string, len(b.Merges))
	for rank, pair := range b.Merges {
		for side, id := range pair {
			if id < 0 || id >= len(b.Tokens) {
				return nil, fmt.Errorf("BPE.Merges[%d] is %v, want ids from 0 to %d", rank, pair, len(b.Tokens)-1)
			}
			merges[rank][side] = spellBytes(b.Tokens[id])
		}
	}
	model := checkpoint.Object{}
	checkpoint.Set(model, "type", "BPE")
	checkpoint.Set(model, "vocab", ids)
	checkpoint.Set(model, "merges", merges)
	return model, nil
}

func checkTokenText(text string) error {
	if text == "" {
		return errors.New("a token's text is empty")
	}
	return checkUTF8(text)
}
