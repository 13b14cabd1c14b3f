package tokenizer

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// configToken is a token as the configs give it: an object like those in tokenizer.json, or the name of a special
// token.
type configToken addedToken

func (t *configToken) UnmarshalJSON(data []byte) error {
	*t = configToken{Special: true}
	if json.Unmarshal(data, &t.Content) == nil {
		return nil
	}
	var object struct {
		addedToken
		Normalized *bool `json:"normalized"`
	}
	if json.Unmarshal(data, &object) != nil {
		return fmt.Errorf("%.40s is not a token", data)
	}
	*t = configToken(object.addedToken)
	t.Normalized = !t.Special
	if object.Normalized != nil {
		t.Normalized = *object.Normalized
	}
	return nil
}

// standardRoles are in the order in which transformers adds their tokens.
var standardRoles = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

// The classes of transformers, and the special tokens that they have unless a file names others.
var (
	classOfModel = map[string]string{
		"gpt2": "GPT2Tokenizer", "llama": "LlamaTokenizer", "qwen2": "Qwen2Tokenizer", "qwen3": "Qwen2Tokenizer",
	}
	rolesOfClass = map[string]map[string]string{
		"GPT2Tokenizer":  {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"},
		"Qwen2Tokenizer": {"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"},
		"LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
	}
)

// specialTokens returns the tokens that the files name as special, in the order in which transformers adds them.
func (c *config) specialTokens() (tokens []configToken) {
	for _, role := range slices.Concat(standardRoles, slices.Sorted(maps.Keys(c.roles))) {
		tokens = append(tokens, c.roles[role])
	}
	return append(tokens, c.special...)
}

// addTokens adds the tokens that tokenizer.json lacks to v. Only tokenizer_config.json can change the flags of the
// others.
func (c *config) addTokens(v *vocabulary) {
	for _, id := range slices.Sorted(maps.Keys(c.added)) {
		if token := c.added[id]; !c.legacy || v.added[token.Content] == nil {
			v.add(addedToken(token))
		}
	}
	for role, name := range rolesOfClass[c.class] {
		_, named := c.roles[role]
		if _, known := v.id(name); known && !named { // transformers would make up an id that the model lacks
			c.roles[role] = configToken{Content: name}
		}
	}
	for _, token := range c.specialTokens() {
		token.Special = true
		if v.added[token.Content] == nil {
			v.add(addedToken(token))
		}
	}
}

// roleNames returns the name of the token of each role that has one.
func (c *config) roleNames() map[string]string {
	names := map[string]string{}
	for role, token := range c.roles {
		if token.Content != "" {
			names[role] = token.Content
		}
	}
	return names
}
