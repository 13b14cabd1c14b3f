// Package modelconfig translates between the config files of transformers and PEFT
// and the architectures of package models. A setting that would change a model's
// results, and that is not implemented, is refused by name.
package modelconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
)

// ownType is the model_type of an architecture that is of no registered family.
const ownType = "logitless"

// Config is a config.json.
type Config struct {
	Architecture layer.Architecture // nil when one of no family is read
	Signature    string             // of one of no family: a digest of its tensors' names and shapes
	EndTokens    []int
	DType        string

	// Kept are the keys that change nothing here but matter to other programs.
	Kept checkpoint.Object
}

// Read reads dir's config.json.
func Read(dir string) (Config, error) {
	path := filepath.Join(dir, checkpoint.ConfigFile)
	object, err := checkpoint.ReadObject(path)
	if err != nil {
		return Config{}, err
	}
	c, err := Parse(object)
	return c, checkpoint.InFile(path, err)
}

// Parse reads a config of transformers 4 or 5.
func Parse(object checkpoint.Object) (c Config, err error) {
	r := checkpoint.ReadKeys(object)
	var kind string
	switch {
	case !checkpoint.Take(r, "model_type", &kind):
		return c, fmt.Errorf("model_type is missing, want one of %q", models.Families())
	case kind == ownType:
		checkpoint.Take(r, "signature", &c.Signature)
	default:
		if c.Architecture, err = readFamily(r, kind); err != nil {
			return c, cmp.Or(r.Err, err)
		}
	}
	r.Only("is_causal", "true")
	checkpoint.Take(r, "torch_dtype", &c.DType)
	checkpoint.Take(r, "dtype", &c.DType)
	c.EndTokens = r.Tokens("eos_token_id")
	c.Kept = r.Rest
	maps.DeleteFunc(c.Kept, func(key string, _ json.RawMessage) bool { return isProvenance(key) })
	r.Harmless = append(r.Harmless, harmlessKeys...)
	return c, r.Finish()
}

func readFamily(r *checkpoint.Keys, kind string) (layer.Architecture, error) {
	family, err := models.Lookup(kind)
	if err != nil {
		return nil, fmt.Errorf("model_type is %w", err)
	}
	if kind == family.Multimodal {
		enterTextConfig(r)
	}
	var classes []string
	for _, class := range family.Classes {
		classes = append(classes, fmt.Sprintf("[%q]", class))
	}
	r.Only("architectures", classes...)
	a := family.New(models.Llama{})
	a.Keys((*models.Keys)(r))
	return ByValue(a), nil
}

// enterTextConfig goes on with the text model's config, and the few keys around it that bear on it.
func enterTextConfig(r *checkpoint.Keys) {
	text := checkpoint.Object{}
	if !checkpoint.Take(r, "text_config", &text) {
		r.Failf("text_config is missing")
	}
	for _, key := range []string{"eos_token_id", "dtype", "torch_dtype", "tie_word_embeddings", "quantization_config"} {
		if value := r.Rest[key]; value != nil {
			text[key] = value
		}
	}
	delete(text, "model_type")
	delete(text, "architectures")
	r.Rest = text
}

// ByValue returns the struct that a points to, if that is an architecture too.
func ByValue(a models.Architecture) layer.Architecture {
	if value, ok := reflect.ValueOf(a).Elem().Interface().(layer.Architecture); ok {
		return value
	}
	return a
}

// isProvenance reports whether a key tells who wrote the file, which is untrue of a file written here.
func isProvenance(key string) bool {
	return strings.HasPrefix(key, "_") || strings.HasPrefix(key, "unsloth_") ||
		slices.Contains([]string{"transformers_version", "name_or_path", "model_name"}, key)
}

// harmlessKeys have no bearing on what a model computes here.
var harmlessKeys = strings.Fields(`
	bos_token_id pad_token_id sep_token_id unk_token_id initializer_range is_llama_config pretraining_tp
	transformers.js_config tokenizer_class use_cache return_dict output_attentions output_hidden_states output_past
	id2label label2id num_labels chunk_size_feed_forward gradient_checkpointing max_sequence_length
	task_specific_params prefix attn_pdrop embd_pdrop resid_pdrop
	max_length min_length do_sample temperature top_k top_p typical_p repetition_penalty length_penalty
	diversity_penalty num_beams num_beam_groups num_return_sequences no_repeat_ngram_size encoder_no_repeat_ngram_size`)

// EndTokensIn returns the eos_token_id of one of dir's files, if it has that file.
func EndTokensIn(dir, name string) ([]int, error) {
	if !checkpoint.Has(dir, name) {
		return nil, nil
	}
	path := filepath.Join(dir, name)
	object, err := checkpoint.ReadObject(path)
	if err != nil {
		return nil, err
	}
	r := checkpoint.ReadKeys(object)
	ids := r.Tokens("eos_token_id")
	return ids, checkpoint.InFile(path, r.Err)
}

// SameTokens reports whether two lists have the same ids, in any order.
func SameTokens(a, b []int) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// WithEndTokens returns a generation_config.json, which may be nil, with ids as its
// eos_token_id. It returns nil if they are that already.
func WithEndTokens(text []byte, ids []int) (_ []byte, err error) {
	object := checkpoint.Object{}
	if text != nil {
		if object, err = checkpoint.ParseObject(text); err != nil {
			return nil, err
		}
	}
	if SameTokens(checkpoint.ReadKeys(object).Tokens("eos_token_id"), ids) {
		return nil, nil
	}
	checkpoint.Set(object, "eos_token_id", ids)
	return object.Bytes(), nil
}

// WasWrittenHere reports whether dir's config.json or adapter_config.json is, to the byte, what a save writes.
func WasWrittenHere(dir, name string) bool {
	data, _ := checkpoint.ReadFile(filepath.Join(dir, name), checkpoint.MaxObjectBytes)
	object, err := checkpoint.ParseObject(data)
	if err != nil {
		return false
	}
	if name == checkpoint.ConfigFile {
		c, err := Parse(object)
		return err == nil && bytes.Equal(c.Bytes(), data)
	}
	a, err := parseAdapter(object)
	again, _ := checkpoint.ParseObject(a.Bytes())
	for _, key := range []string{"base_model_name_or_path", "revision"} {
		again[key] = object[key]
	}
	return err == nil && bytes.Equal(again.Bytes(), data)
}

// architectureKeys are those that decide what the model computes.
func (c Config) architectureKeys() checkpoint.Object {
	family, a := models.FamilyOf(c.Architecture)
	if a == nil {
		return objectOf(keys{"model_type": ownType, "signature": c.Signature})
	}
	written := objectOf(keys{"model_type": family.Type, "architectures": family.Classes[:1]})
	a.Keys(&models.Keys{Written: written})
	return written
}

// Bytes returns the file, which transformers 4 and 5 both read.
func (c Config) Bytes() []byte {
	// Ids that were left out would default to the family's own.
	object := objectOf(keys{
		"dtype": c.DType, "torch_dtype": c.DType, "bos_token_id": nil, "pad_token_id": nil, "eos_token_id": c.EndTokens,
	})
	if len(c.EndTokens) == 1 {
		checkpoint.Set(object, "eos_token_id", c.EndTokens[0])
	}
	maps.Copy(object, c.Kept)
	maps.Copy(object, c.architectureKeys())
	return object.Bytes()
}

// SameArchitecture returns an error that names a difference between a folder's config and a model's.
func SameArchitecture(folder, model Config) error {
	return sameKeys(folder.architectureKeys(), model.architectureKeys(), "model_type")
}

// sameKeys compares the given key first, since it explains any other difference.
func sameKeys(folder, model checkpoint.Object, first string) error {
	all := slices.Concat([]string{first}, slices.Sorted(maps.Keys(folder)), slices.Sorted(maps.Keys(model)))
	for _, key := range all {
		there := cmp.Or(checkpoint.Canonical(folder[key]), "absent")
		here := cmp.Or(checkpoint.Canonical(model[key]), "absent")
		if there != here {
			return fmt.Errorf("%s is %s there, and %s here", key, there, here)
		}
	}
	return nil
}

type keys map[string]any

func objectOf(sets ...keys) checkpoint.Object {
	object := checkpoint.Object{}
	for _, set := range sets {
		for key, value := range set {
			checkpoint.Set(object, key, value)
		}
	}
	return object
}
