package nn

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// configFile is a Hugging Face config.json.
type configFile struct {
	Config
	dtype string

	// kept are the keys that change nothing here but matter to other programs.
	kept jsonObject
}

type jsonObject map[string]json.RawMessage

var (
	// fixedKeys have one value that the decoder implements. It is also their default.
	fixedKeys = map[string]string{
		"model_type": `"llama"`, "architectures": `["LlamaForCausalLM"]`, "hidden_act": `"silu"`,
		"attention_bias": "false", "mlp_bias": "false", "attention_dropout": "0", "partial_rotary_factor": "1",
	}
	keptKeys = []string{"bos_token_id", "pad_token_id"}

	// harmlessKeys have no bearing on what a model computes.
	harmlessKeys = []string{
		"initializer_range", "is_llama_config", "pretraining_tp", "return_dict", "transformers.js_config",
		"transformers_version", "use_cache", "output_attentions", "output_hidden_states", "id2label", "label2id",
	}
)

// keyReader takes keys out of an object, and remembers the first failure.
type keyReader struct {
	rest jsonObject
	err  error
}

// take moves a key's value to dst, and reports whether there was one. null counts as none.
func take[T any](r *keyReader, key string, dst *T) bool {
	raw, ok := r.rest[key]
	delete(r.rest, key)
	if !ok || string(raw) == "null" {
		return false
	}
	if err := json.Unmarshal(raw, dst); err != nil {
		r.err = cmp.Or(r.err, fmt.Errorf("%s is %.60s: %w", key, raw, err))
	}
	return true
}

func (r *keyReader) refuse(key string, raw json.RawMessage, why string) {
	r.err = cmp.Or(r.err, fmt.Errorf("%s is %.80s, which is not supported: %s", key, canonical(raw), why))
}

// canonical spells equal values alike, as 0.0 and 0.
func canonical(raw json.RawMessage) string {
	var value any
	if json.Unmarshal(raw, &value) != nil {
		return string(raw)
	}
	text, _ := json.Marshal(value) // it has just been decoded
	return string(text)
}

func parseConfig(data []byte) (f configFile, err error) {
	r := &keyReader{}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\uFEFF")), &r.rest); err != nil {
		return f, fmt.Errorf("it is not a JSON object: %w", err)
	}
	if r.rest["model_type"] == nil {
		return f, errors.New(`model_type is missing, want "llama"`)
	}
	// model_type goes first, since it explains any other surprise.
	for _, key := range append([]string{"model_type"}, slices.Sorted(maps.Keys(fixedKeys))...) {
		var raw json.RawMessage
		if take(r, key, &raw) && canonical(raw) != fixedKeys[key] {
			r.refuse(key, raw, "want "+fixedKeys[key])
		}
	}
	f.Context = 2048 // transformers' default; the others are those of Config
	for _, size := range f.sizes() {
		if !take(r, size.key, size.value) && size.required {
			r.err = cmp.Or(r.err, fmt.Errorf("%s is missing", size.key))
		}
	}
	take(r, "tie_word_embeddings", &f.TiedHead)
	take(r, "torch_dtype", &f.dtype)
	take(r, "dtype", &f.dtype)
	r.positive("rms_norm_eps", &f.NormEps)
	r.positive("rope_theta", &f.RopeTheta)
	r.rope("rope_scaling", &f.RopeTheta)
	r.rope("rope_parameters", &f.RopeTheta)
	f.EndTokens = r.tokens("eos_token_id")
	f.kept = r.remainder()
	if r.err != nil {
		return f, r.err
	}
	f.Config, err = f.complete()
	return f, err
}

// positive takes a number for which Config would read 0 as its default.
func (r *keyReader) positive(key string, dst *float64) {
	if take(r, key, dst) && *dst == 0 {
		r.err = cmp.Or(r.err, fmt.Errorf("%s is 0, want a positive number", key))
	}
}

// rope takes an object that may describe plain rotary positions, and no others.
func (r *keyReader) rope(key string, theta *float64) {
	inner, raw := &keyReader{}, r.rest[key]
	take(r, key, &inner.rest)
	kind := "default"
	take(inner, "type", &kind)
	take(inner, "rope_type", &kind)
	inner.positive("rope_theta", theta)
	if kind != "default" || len(inner.rest) > 0 {
		r.refuse(key, raw, fmt.Sprintf(`its rope_type is %q, and only "default" with a rope_theta is implemented`, kind))
	}
	r.err = cmp.Or(r.err, inner.err)
}

// tokens takes one id or a list of them.
func (r *keyReader) tokens(key string) (ids []int) {
	if bytes.HasPrefix(r.rest[key], []byte("[")) {
		take(r, key, &ids)
	} else if id := 0; take(r, key, &id) {
		ids = []int{id}
	}
	return ids
}

// remainder returns the keys to keep. It refuses an unknown one unless it is switched off.
func (r *keyReader) remainder() jsonObject {
	kept := jsonObject{}
	for _, key := range slices.Sorted(maps.Keys(r.rest)) {
		switch raw := r.rest[key]; {
		case slices.Contains(keptKeys, key):
			kept[key] = raw
		case !slices.Contains(harmlessKeys, key) && !strings.HasPrefix(key, "_") && string(raw) != "null" && string(raw) != "false":
			r.refuse(key, raw, "remove the key if it does not change what the model computes")
		}
	}
	return kept
}

type sizeKey struct {
	key      string
	value    *int
	required bool
}

func (c *Config) sizes() []sizeKey {
	return []sizeKey{
		{"vocab_size", &c.Vocab, true}, {"hidden_size", &c.Hidden, true}, {"intermediate_size", &c.FeedForward, true},
		{"num_hidden_layers", &c.Layers, true}, {"num_attention_heads", &c.Heads, true},
		{"num_key_value_heads", &c.KVHeads, false}, {"head_dim", &c.HeadDim, false}, {"max_position_embeddings", &c.Context, false},
	}
}

func (f configFile) marshal() ([]byte, error) {
	// Both spellings of the dtype and of the rotary base, for transformers 4 and 5.
	// Ids that are left out would default to Llama's own.
	object := map[string]any{
		"dtype": f.dtype, "torch_dtype": f.dtype, "rms_norm_eps": f.NormEps, "tie_word_embeddings": f.TiedHead,
		"rope_theta": f.RopeTheta, "rope_parameters": map[string]any{"rope_type": "default", "rope_theta": f.RopeTheta},
		"bos_token_id": nil, "eos_token_id": f.EndTokens,
	}
	if len(f.EndTokens) == 1 {
		object["eos_token_id"] = f.EndTokens[0]
	}
	for _, key := range []string{"model_type", "architectures", "hidden_act", "attention_bias", "mlp_bias"} {
		object[key] = json.RawMessage(fixedKeys[key])
	}
	for _, size := range f.sizes() {
		object[size.key] = *size.value
	}
	for key, raw := range f.kept {
		object[key] = raw
	}
	data, err := json.MarshalIndent(object, "", "  ")
	return append(data, '\n'), err
}
