package tokenizer

import (
	"cmp"
	_ "embed"
	"errors"
	"maps"
	"slices"

	"github.com/logitless/logitless/internal/checkpoint"
)

// Token is a token to add. It is found in a text as a whole, before the rest is cut into words.
type Token struct {
	Text string

	// Special makes it a token of control: [Literal] and chats keep a user's text from
	// becoming it, and [SkipSpecial] leaves it out.
	Special bool
}

// listedToken is an entry of added_tokens in tokenizer.json.
type listedToken struct {
	ID int `json:"id"`
	addedToken
}

// WithTokens returns a tokenizer that has these tokens too. All that t has keep their ids,
// and the new ones take the next in their order. A model may then need more embeddings.
func (t *Tokenizer) WithTokens(tokens ...Token) (*Tokenizer, error) {
	f, err := t.filesWith(tokens)
	if err != nil {
		return nil, fail(err)
	}
	extended, err := f.open()
	return extended, fail(err)
}

func (t *Tokenizer) filesWith(tokens []Token) (files, error) {
	v := *t.vocabulary
	v.tokens = slices.Clone(v.tokens)
	v.added = maps.Clone(v.added)
	for _, token := range tokens {
		if err := checkTokenText(token.Text); err != nil {
			return files{}, err
		}
		if v.added[token.Text] == nil {
			v.add(addedToken{Content: token.Text, Special: token.Special})
		}
	}
	// Both files list all added tokens, since readers differ in which they believe.
	var list []listedToken
	byID := map[int]addedToken{}
	for _, token := range v.added {
		list = append(list, listedToken{token.id, *token})
		byID[token.id] = *token
	}
	slices.SortFunc(list, func(a, b listedToken) int { return cmp.Compare(a.ID, b.ID) })
	f := t.files.edited(checkpoint.TokenizerFile, func(o checkpoint.Object) { checkpoint.Set(o, "added_tokens", list) })
	return f.edited(configFile, func(o checkpoint.Object) {
		checkpoint.Set(o, "added_tokens_decoder", byID)
		// With that key, special_tokens_map.json no longer counts.
		for role, name := range t.roles {
			if slices.Contains(standardRoles, role) {
				checkpoint.Set(o, role, name)
			}
		}
	}), nil
}

//go:embed chatml.jinja
var chatML []byte

var chatTokens = [...]Token{
	{"<|im_start|>", true}, {"<|im_end|>", true},
	{"<tool_call>", false}, {"</tool_call>", false}, {"<think>", false}, {"</think>", false},
}

// ChatTokens is how many tokens [Tokenizer.WithChat] adds to a tokenizer that has none of them.
const ChatTokens = len(chatTokens)

// WithChat returns a tokenizer that has a chat template and its tokens, for a t without one. The
// template is of the kind called ChatML, with tools, tool calls and reasoning.
func (t *Tokenizer) WithChat() (*Tokenizer, error) {
	if t.HasChatTemplate() {
		return nil, fail(errors.New("it has a chat template already"))
	}
	f, err := t.filesWith(chatTokens[:])
	if err != nil {
		return nil, fail(err)
	}
	extended, err := f.with(templateFiles[defaultTemplate], chatML).open()
	return extended, fail(err)
}
