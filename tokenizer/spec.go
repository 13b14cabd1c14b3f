package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/tokenizer/internal/bpe"
)

// spec is tokenizer.json. Its truncation and padding are left out: transformers too applies them only on request.
type spec struct {
	added                                                []addedToken
	model                                                bpe.Config
	normalizers, preTokenizers, postProcessors, decoders []*part
}

func parseSpec(data []byte) (*spec, error) {
	o, err := checkpoint.ParseObject(data)
	if err != nil {
		return nil, err
	}
	var s spec
	var model modelSpec
	if err := field(o, "model", &model); err != nil {
		return nil, err
	}
	if s.model, err = model.parse(); err != nil {
		return nil, err
	}
	return &s, cmp.Or(
		field(o, "added_tokens", &s.added),
		stage(o, "normalizer", &s.normalizers),
		stage(o, "pre_tokenizer", &s.preTokenizers),
		stage(o, "post_processor", &s.postProcessors),
		stage(o, "decoder", &s.decoders),
	)
}

// part is a normaliser, a pre-tokeniser, a post-processor or a decoder. Its type decides which fields count.
type part struct {
	Type string `json:"type"`

	// Sequence
	Normalizers   []*part `json:"normalizers"`
	PreTokenizers []*part `json:"pretokenizers"`
	Processors    []*part `json:"processors"`
	Decoders      []*part `json:"decoders"`

	Prepend          string                         `json:"prepend"`           // Prepend
	Pattern          struct{ String, Regex string } `json:"pattern"`           // Replace, Split
	Content          string                         `json:"content"`           // Replace, Strip
	Behavior         string                         `json:"behavior"`          // Split
	Invert           bool                           `json:"invert"`            // Split
	IndividualDigits bool                           `json:"individual_digits"` // Digits
	AddPrefixSpace   *bool                          `json:"add_prefix_space"`  // ByteLevel, Metaspace
	UseRegex         *bool                          `json:"use_regex"`         // ByteLevel
	Replacement      string                         `json:"replacement"`       // Metaspace
	PrependScheme    string                         `json:"prepend_scheme"`    // Metaspace
	Split            *bool                          `json:"split"`             // Metaspace
	Start            int                            `json:"start"`             // Strip
	Stop             int                            `json:"stop"`              // Strip

	// TemplateProcessing
	Single        []struct{ SpecialToken *struct{ ID string } } `json:"single"`
	SpecialTokens map[string]struct{ IDs []int }                `json:"special_tokens"`
}

// maxParts bounds the parts of one stage. Published tokenizers have fewer than ten.
const maxParts = 32

// stage decodes the parts under a key.
func stage(o checkpoint.Object, key string, parts *[]*part) error {
	var root *part
	if err := field(o, key, &root); err != nil {
		return err
	}
	if *parts = root.flatten(); len(*parts) > maxParts {
		return fmt.Errorf("the %s has %d parts, but at most %d are allowed", key, len(*parts), maxParts)
	}
	return nil
}

// flatten returns p or, if it is a sequence, its members.
func (p *part) flatten() (parts []*part) {
	if p == nil {
		return nil
	}
	if p.Type != "Sequence" {
		return []*part{p}
	}
	for _, member := range slices.Concat(p.Normalizers, p.PreTokenizers, p.Processors, p.Decoders) {
		parts = append(parts, member.flatten()...)
	}
	return parts
}

// unlessFalse reads a setting that is true by default.
func unlessFalse(setting *bool) bool { return setting == nil || *setting }

func unsupported(what, name string) error {
	return fmt.Errorf("the %s %.50q is not supported", what, name)
}

// modelSpec is the model in tokenizer.json. The forms of the vocabulary and the merges depend on its type and age.
type modelSpec struct {
	Type         string          `json:"type"`
	Vocab        json.RawMessage `json:"vocab"`
	Merges       json.RawMessage `json:"merges"`
	Unknown      string          `json:"unk_token"`
	FuseUnknown  bool            `json:"fuse_unk"`
	ByteFallback bool            `json:"byte_fallback"`
	IgnoreMerges bool            `json:"ignore_merges"`
	Dropout      float64         `json:"dropout"`
	WordPrefix   string          `json:"continuing_subword_prefix"`
	WordSuffix   string          `json:"end_of_word_suffix"`
}

func (m modelSpec) parse() (c bpe.Config, err error) {
	switch {
	case m.Type != "" && m.Type != "BPE":
		return c, unsupported("model", m.Type)
	case m.Vocab == nil || m.Merges == nil:
		return c, errors.New("it has no BPE model, with vocab and merges, and no other model is supported")
	case m.Dropout != 0:
		return c, unsupported("model setting", "dropout")
	case m.WordPrefix != "":
		return c, unsupported("model setting", "continuing_subword_prefix")
	case m.WordSuffix != "":
		return c, unsupported("model setting", "end_of_word_suffix")
	}
	c = bpe.Config{Unknown: m.Unknown, FuseUnknown: m.FuseUnknown, ByteFallback: m.ByteFallback, WholeWords: m.IgnoreMerges}
	if err := json.Unmarshal(m.Vocab, &c.Vocab); err != nil {
		return c, fmt.Errorf("vocab: %w", err)
	}
	c.Merges, err = parseMerges(m.Merges)
	return c, err
}

// parseMerges reads a list of ["a", "b"], or in older files of "a b".
func parseMerges(data json.RawMessage) ([][2]string, error) {
	var lists [][]string
	var lines []string
	if json.Unmarshal(data, &lines) == nil {
		for _, line := range lines {
			lists = append(lists, strings.Split(line, " "))
		}
	} else if err := json.Unmarshal(data, &lists); err != nil {
		return nil, fmt.Errorf("merges: %w", err)
	}
	merges := make([][2]string, len(lists))
	for i, tokens := range lists {
		if len(tokens) != 2 {
			return nil, fmt.Errorf("merge %d has %d tokens, want 2", i, len(tokens))
		}
		merges[i] = [2]string(tokens)
	}
	return merges, nil
}
