package tokenizer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
)

const (
	configFile        = checkpoint.TokenizerConfigFile
	specialTokensFile = "special_tokens_map.json"
	addedTokensFile   = "added_tokens.json"
)

// config is what transformers takes from the files beside tokenizer.json.
type config struct {
	class       string
	prefixSpace *bool
	literal     bool
	template    json.RawMessage

	added   map[int]configToken // by id
	legacy  bool                // tokenizer_config.json lists no added tokens, so the two older files count
	roles   map[string]configToken
	special []configToken // those without a role
}

func readConfig(f files) (*config, error) {
	c := &config{legacy: true, added: map[int]configToken{}, roles: map[string]configToken{}}
	err := f.parse(configFile, c.parse)
	c.class = cmp.Or(c.class, f.class)
	if err == nil && c.legacy {
		err = f.parse(specialTokensFile, c.parseSpecialTokens)
	}
	if err == nil && c.legacy {
		err = f.parse(addedTokensFile, c.parseAddedTokens)
	}
	return c, err
}

// field decodes the value of a key, if there is one.
func field[T any](o checkpoint.Object, key string, into *T) error {
	if o[key] == nil {
		return nil
	}
	if err := json.Unmarshal(o[key], into); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

func (c *config) parse(o checkpoint.Object) error {
	var added map[int]configToken
	err := cmp.Or(
		field(o, "tokenizer_class", &c.class),
		field(o, "add_prefix_space", &c.prefixSpace),
		field(o, "split_special_tokens", &c.literal),
		field(o, "added_tokens_decoder", &added),
		c.parseSpecialTokens(o),
	)
	maps.Copy(c.added, added)
	c.class = strings.TrimSuffix(c.class, "Fast")
	c.legacy = added == nil
	c.template = o["chat_template"]
	return err
}

func (c *config) parseSpecialTokens(o checkpoint.Object) error {
	for _, key := range slices.Sorted(maps.Keys(o)) {
		var err error
		switch first := o[key][0]; {
		case key != "additional_special_tokens" && key != "extra_special_tokens":
			// A model may have roles of its own, such as image_token. But add_bos_token is a flag.
			if slices.Contains(standardRoles, key) || strings.HasSuffix(key, "_token") && first == '"' {
				var token configToken
				err = field(o, key, &token)
				c.roles[key] = token
			}
		case first == '{':
			err = field(o, key, &c.roles)
		default:
			var tokens []configToken
			err = field(o, key, &tokens)
			c.special = append(c.special, tokens...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *config) parseAddedTokens(o checkpoint.Object) error {
	special := map[string]bool{}
	for _, token := range c.specialTokens() {
		special[token.Content] = true
	}
	for _, name := range slices.Sorted(maps.Keys(o)) {
		var id int
		if err := field(o, name, &id); err != nil {
			return err
		}
		c.added[id] = configToken{Content: name, Special: special[name], Normalized: !special[name]}
	}
	return nil
}
