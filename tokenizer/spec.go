package tokenizer

import (
	"cmp"
	"fmt"
	"slices"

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
	if s.model, err = parseModel(o); err != nil {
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
	*parts = root.flatten()
	if len(*parts) > maxParts {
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
