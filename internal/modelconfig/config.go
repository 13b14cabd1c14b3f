// Package modelconfig translates between the config files of transformers and PEFT
// and the architectures of package models. A setting that would change a model's
// results, and that is not implemented, is refused by name.
package modelconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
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

// Bounds far above any model that trains in one process. They keep a damaged
// config from overflowing a size, or from asking for memory without end.
const (
	MaxWidth  = 1 << 18
	MaxCount  = 1 << 12
	MaxTokens = 1 << 24
)

// ownType is the model_type of an architecture that is not of package models.
const ownType = "logitless"

// Config is a config.json.
type Config struct {
	Architecture layer.Architecture // nil for a user's own
	Signature    string             // of a user's own: a digest of its tensors' names and shapes
	EndTokens    []int
	DType        string

	// Kept are the keys that change nothing here but matter to other programs.
	Kept checkpoint.Object
}

var families = map[string]func(*reader) layer.Architecture{
	"llama": readLlama, "mistral": readMistral, "qwen2": readQwen2, "qwen3": readQwen3, "gpt2": readGPT2,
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
	r := newReader(object)
	var kind string
	switch known := slices.Sorted(maps.Keys(families)); {
	case !take(r, "model_type", &kind):
		return c, fmt.Errorf("model_type is missing, want one of %q", known)
	case kind == ownType:
		take(r, "signature", &c.Signature)
	case families[kind] == nil:
		return c, cmp.Or(r.err, fmt.Errorf("model_type is %.40q, which is not supported: want one of %q", kind, known))
	default:
		c.Architecture = families[kind](r)
	}
	r.only("is_causal", "true")
	take(r, "torch_dtype", &c.DType)
	take(r, "dtype", &c.DType)
	c.EndTokens = r.tokens("eos_token_id")
	c.Kept = r.rest
	maps.DeleteFunc(c.Kept, func(key string, _ json.RawMessage) bool { return isProvenance(key) })
	return c, r.finish(func(key string) bool { return slices.Contains(harmlessKeys, key) || strings.HasPrefix(key, "summary_") })
}

// isProvenance reports whether a key tells who wrote the file, which is untrue of a file written here.
func isProvenance(key string) bool {
	return strings.HasPrefix(key, "_") || strings.HasPrefix(key, "unsloth_") ||
		slices.Contains([]string{"transformers_version", "name_or_path", "model_name"}, key)
}

// harmlessKeys have no bearing on what a model computes here.
var harmlessKeys = strings.Fields(`
	bos_token_id pad_token_id sep_token_id unk_token_id initializer_range is_llama_config pretraining_tp transformers.js_config
	use_cache return_dict output_attentions output_hidden_states output_past id2label label2id num_labels chunk_size_feed_forward
	tokenizer_class gradient_checkpointing max_sequence_length task_specific_params prefix
	n_ctx n_special predict_special_tokens reorder_and_upcast_attn attn_pdrop embd_pdrop resid_pdrop
	max_length min_length do_sample temperature top_k top_p typical_p repetition_penalty length_penalty diversity_penalty
	num_beams num_beam_groups num_return_sequences no_repeat_ngram_size encoder_no_repeat_ngram_size`)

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
	r := newReader(object)
	ids := r.tokens("eos_token_id")
	return ids, checkpoint.InFile(path, r.err)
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
	if SameTokens(newReader(object).tokens("eos_token_id"), ids) {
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

// Published returns a by value if it is of package models, and otherwise nil.
func Published(a layer.Architecture) layer.Architecture {
	if a == nil {
		return nil
	}
	switch a := reflect.Indirect(reflect.ValueOf(a)).Interface().(type) {
	case models.Llama, models.Mistral, models.Qwen2, models.Qwen3, models.GPT2:
		return a.(layer.Architecture)
	}
	return nil
}

// architectureKeys are those that decide what the model computes.
func (c Config) architectureKeys() checkpoint.Object {
	switch a := c.Architecture.(type) {
	case models.Llama:
		return writeLlama(a)
	case models.Mistral:
		return writeMistral(a)
	case models.Qwen2:
		return writeQwen2(a)
	case models.Qwen3:
		return writeQwen3(a)
	case models.GPT2:
		return writeGPT2(a)
	}
	return objectOf(keys{"model_type": ownType, "signature": c.Signature})
}

// Bytes returns the file, which transformers 4 and 5 both read.
func (c Config) Bytes() []byte {
	// Ids that were left out would default to the family's own.
	object := objectOf(keys{"dtype": c.DType, "torch_dtype": c.DType, "bos_token_id": nil, "eos_token_id": c.EndTokens})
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
	for _, key := range slices.Concat([]string{first}, slices.Sorted(maps.Keys(folder)), slices.Sorted(maps.Keys(model))) {
		if there, here := canonical(folder[key]), canonical(model[key]); there != here {
			return errors.New(key + " is " + cmp.Or(there, "absent") + " there, and " + cmp.Or(here, "absent") + " here")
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
