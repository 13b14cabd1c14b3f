package models

import (
	"bytes"
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/kernel"
)

// Keys is a config.json that is being read or written. Each method ties a key to a field:
// it sets the field when the file is read, and the key when it is written, so one list
// serves both. A key that is null counts as absent.
//
// A key that the family does not name is refused, unless it is false, null or empty, or is
// one that no family computes with, such as use_cache.
type Keys checkpoint.Keys

func (k *Keys) file() *checkpoint.Keys { return (*checkpoint.Keys)(k) }

// Reading reports whether the file is being read.
func (k *Keys) Reading() bool { return k.Written == nil }

// Errorf refuses the file.
func (k *Keys) Errorf(format string, args ...any) { k.file().Failf(format, args...) }

// Value ties a key of any type to a field, which stays as it is if the key is absent.
func Value[T any](k *Keys, key string, field *T) {
	if k.Reading() {
		checkpoint.Take(k.file(), key, field)
		return
	}
	checkpoint.Set(k.Written, key, *field)
	if reflect.TypeFor[T]().Kind() == reflect.Float64 && !bytes.ContainsAny(k.Written[key], ".e") {
		k.Written[key] = append(k.Written[key], ".0"...) // transformers refuses an integer for a float
	}
}

// Flag ties a key to a field, which is fallback if the key is absent.
func (k *Keys) Flag(key string, field *bool, fallback bool) {
	if k.Reading() {
		*field = fallback
	}
	Value(k, key, field)
}

// Size ties a key to a positive count, which is fallback if the key is absent or the field
// is 0. A fallback of 0 makes the key required.
func (k *Keys) Size(key string, field *int, fallback int) { k.size(key, field, fallback, maxTokens) }

func (k *Keys) size(key string, field *int, fallback, limit int) {
	if k.Reading() {
		*field = k.file().Size(key, fallback, limit)
	} else {
		Value(k, key, new(cmp.Or(*field, fallback)))
	}
}

// Number is [Keys.Size] for a positive number.
func (k *Keys) Number(key string, field *float64, fallback float64) {
	if k.Reading() {
		*field = k.file().Positive(key, fallback)
	} else {
		Value(k, key, new(cmp.Or(*field, fallback)))
	}
}

// optional ties a key to a positive number that null or 0 switches off.
func optional[T int | float64](k *Keys, key string, field *T) {
	if !k.Reading() && *field == 0 {
		Value(k, key, new(json.RawMessage))
		return
	}
	if k.Reading() {
		*field = 0
	}
	Value(k, key, field)
	if *field < 0 {
		k.Errorf("%s is %v, want a positive number or null", key, *field)
	}
}

// Only refuses a key that has none of the given values. It writes the first.
func (k *Keys) Only(key string, allowed ...string) { k.choice(key, new(""), allowed...) }

func (k *Keys) choice(key string, field *string, allowed ...string) {
	*field = cmp.Or(*field, allowed[0])
	Value(k, key, field)
	if !slices.Contains(allowed, *field) {
		k.Errorf("%s is %.80q, which is not supported: want one of %q", key, *field, allowed)
	}
}

// Default gives a key that is absent, but not one that is null, the value that transformers has for it.
func (k *Keys) Default(key string, value int) {
	if k.Reading() && k.Rest[key] == nil {
		k.Rest[key] = json.RawMessage(strconv.Itoa(value))
	}
}

// prefer has a key that is read stand in for another, as it does in transformers.
func (k *Keys) prefer(key, other string) {
	if value := k.Rest[key]; value != nil {
		k.Rest[other] = value
		delete(k.Rest, key)
	}
}

// Ignore names keys that change nothing here. They are saved again as they were read.
func (k *Keys) Ignore(keys ...string) { k.Harmless = append(k.Harmless, keys...) }

// Sizes ties the keys of Llama's sizes, its rotary positions and its tied head to c. Those fields
// of defaults that are set are what transformers has for the family's absent keys.
func (k *Keys) Sizes(c *Llama, defaults Llama) {
	k.sizes(c, defaults)
	k.rope(&c.RopeTheta, defaults.Sizes().RopeTheta, c.scalingKeys)
}

func (k *Keys) sizes(c *Llama, defaults Llama) {
	k.shape(c, defaults)
	k.Number("rms_norm_eps", &c.NormEps, defaults.Sizes().NormEps)
}

func (k *Keys) shape(c *Llama, defaults Llama) {
	if !k.Reading() {
		*c = c.Sizes()
	}
	k.file().Only("attention_dropout", "0")
	k.size("vocab_size", &c.Vocab, defaults.Vocab, maxTokens)
	k.size("hidden_size", &c.Hidden, 0, maxWidth)
	k.size("intermediate_size", &c.FeedForward, 0, maxWidth)
	k.size("num_hidden_layers", &c.Layers, 0, maxCount)
	k.size("num_attention_heads", &c.Heads, defaults.Heads, maxCount)
	k.size("max_position_embeddings", &c.Context, defaults.Context, maxTokens)
	if defaults.KVHeads != 0 {
		k.Default("num_key_value_heads", defaults.KVHeads)
	}
	if defaults.HeadDim != 0 {
		k.Default("head_dim", defaults.HeadDim)
	}
	derived := Llama{Hidden: c.Hidden, Heads: c.Heads}.Sizes()
	k.size("num_key_value_heads", &c.KVHeads, derived.KVHeads, maxCount)
	k.size("head_dim", &c.HeadDim, derived.HeadDim, kernel.MaxHeadDim)
	k.Flag("tie_word_embeddings", &c.TiedHead, defaults.TiedHead)
}
