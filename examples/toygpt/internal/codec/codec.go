// Package codec turns text into token ids and back, alike for the tokenizers that
// toygpt has built in and for those that come with a published model.
package codec

import "github.com/logitless/logitless/tokenizer"

// Codec is a model's tokenizer.
type Codec interface {
	// Encode is for a whole text or a prompt, in which the name of a special token is that token.
	Encode(text string) ([]int, error)

	// EncodeAnswer is for text that follows a prompt. It adds no token, and all of it stays text.
	EncodeAnswer(text string) ([]int, error)

	// EncodeChat applies the chat template, and opens the assistant's turn.
	EncodeChat(messages []tokenizer.Message, o tokenizer.ChatOptions) ([]int, error)

	// NewStream decodes what follows prompt, which may be nil. It leaves special tokens out.
	NewStream(prompt []int) Stream

	// EOS returns the token that ends an answer, if there is one.
	EOS() (int, bool)

	// Fingerprint is equal for tokenizers that give the same ids.
	Fingerprint() string
}

// Stream decodes token by token.
type Stream interface {
	Next(id int) string
	Flush() string
}

// Decode returns the text of the ids that follow prompt.
func Decode(c Codec, prompt, ids []int) string {
	var text []byte
	stream := c.NewStream(prompt)
	for _, id := range ids {
		text = append(text, stream.Next(id)...)
	}
	return string(text) + stream.Flush()
}

// Load returns the tokenizer in a model's tokenizer.json.
func Load(model string) (Codec, error) {
	t, err := tokenizer.Load(model)
	if err != nil {
		return nil, err
	}
	return published{t}, nil
}

type published struct{ *tokenizer.Tokenizer }

func (p published) Encode(text string) ([]int, error) { return p.Tokenizer.Encode(text) }

func (p published) EncodeAnswer(text string) ([]int, error) {
	return p.Tokenizer.Encode(text, tokenizer.Bare, tokenizer.Literal)
}

func (p published) NewStream(prompt []int) Stream {
	return p.Tokenizer.NewStream(prompt, tokenizer.SkipSpecial)
}
