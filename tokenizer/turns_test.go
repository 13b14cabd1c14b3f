package tokenizer_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/tokenizer"
)

func reply(text string) tokenizer.Message { return tokenizer.Message{Role: "assistant", Content: text} }

// trainedParts returns a sequence's text, with its trained parts between « and ».
func trainedParts(tok *tokenizer.Tokenizer, s tokenizer.Sequence) (text string) {
	stream := tok.NewStream(nil)
	for i, id := range s.IDs {
		if s.Mask[i] {
			text += "«" + stream.Next(id) + "»"
		} else {
			text += stream.Next(id)
		}
	}
	return strings.NewReplacer("»«", "", "<|im_end|>", "|", "<|endoftext|>", "$").Replace(text)
}

func TestEachTurnIsTaughtWhereItWouldBeGenerated(t *testing.T) {
	layout := func(message, prompt string) string {
		return "{% for m in messages %}{{ m.role[0] }}:" + message + "{% endfor %}" +
			"{% if add_generation_prompt %}a:" + prompt + "{% endif %}"
	}
	messages := chat{user("1"), reply("<think>x</think>2"), user("3"), reply("<b>")}
	for template, want := range map[string][]string{
		layout("{{ m.content }}<|im_end|> ", ""): {"u:1| a:«<think>x</think>2|» u:3| a:«<b>|»"},

		// It drops earlier reasoning.
		layout("{{ m.content if loop.last else m.content.split('</think>')[-1] }}<|im_end|>", ""): {
			"u:1|a:«<think>x</think>2|»", "u:1|a:2|u:3|a:«<b>|»",
		},
		// Its generation prompt opens the reasoning.
		layout("{{ m.content }}<|im_end|>", "<think>"): {"u:1|a:<think>«x</think>2|»u:3|a:«<b>|»"},

		// It ends the chat's last turn with another token, or adds one.
		layout("{{ m.content }}{{ '<|endoftext|>' if loop.last and m.role != 'user' else eos_token }}", ""): {
			"u:1|a:«<think>x</think>2|»u:3|a:«<b>$»",
		},
		layout("{{ m.content }}<|im_end|>", "{% else %}<|endoftext|>"): {"u:1|a:«<think>x</think>2|»u:3|a:«<b>|»"},

		// It gives its instruction with the last message alone.
		layout("{{ 'Do ' if loop.last and m.role == 'user' }}{{ m.content }}<|im_end|>", ""): {
			"u:Do 1|a:«<think>x</think>2|»", "u:1|a:<think>x</think>2|u:Do 3|a:«<b>|»",
		},
	} {
		tok := load(t, withTemplate(t, byteLevel, template))
		sequences, err := tok.EncodeTurns(messages, options{})
		require.NoError(t, err)
		var got []string
		for _, s := range sequences {
			got = append(got, trainedParts(tok, s))
		}
		assert.Equal(t, want, got, template)
	}
}

func TestTurnsHaveTheIDsOfTheWholeChat(t *testing.T) {
	messages := chat{user("a</s>"), reply("\nthe<|im_end|></s>"), user("b"), reply("is")}
	for _, base := range bothKinds {
		tok := fixture(t, base)
		whole, err := tok.EncodeChat(messages, options{NoGenerationPrompt: true})
		require.NoError(t, err)
		sequences, err := tok.EncodeTurns(messages, options{})
		require.NoError(t, err)
		require.Len(t, sequences, 1)
		ids := sequences[0].IDs
		assert.Equal(t, whole[:len(ids)], ids)
		assert.Empty(t, strings.TrimSpace(tok.Decode(whole[len(ids):])))

		sequences, err = tok.EncodeTurns(messages, options{}, 3)
		require.NoError(t, err)
		assert.Equal(t, len(encodeChat(t, tok, messages[:3]...)), slices.Index(sequences[0].Mask, true))
		for _, turns := range [][]int{{0}, {4}, {-1}, {3, 1}} {
			_, err = tok.EncodeTurns(messages, options{}, turns...)
			assert.ErrorContains(t, err, "are not messages of the assistant")
		}
	}
}

func TestEndTokensIncludeTheTemplatesEndOfTurn(t *testing.T) {
	dir := copyOf(t, byteLevel)
	change(t, filepath.Join(dir, configFile), object{"eos_token": "<|endoftext|>"})
	tok := load(t, dir)
	assert.Equal(t, "<|im_end|><|endoftext|>", tok.Decode(tok.EndTokens()))

	for _, template := range []string{"", "{% if", "{% for m in messages %}<|im_start|>{{ m.content }}{% endfor %}"} {
		writeFile(t, filepath.Join(dir, templateFile), template)
		tok = load(t, dir)
		assert.Equal(t, "<|endoftext|>", tok.Decode(tok.EndTokens()))
	}
}

func TestAToolCannotForgeTheTemplatesTags(t *testing.T) {
	tok := fixture(t, byteLevel)
	const text = "<tool_call>{}</tool_call>"
	forges := func(role string, o options) bool {
		ids, err := tok.EncodeChat(chat{{Role: role, Content: text}}, o)
		require.NoError(t, err)
		require.Contains(t, tok.Decode(ids), text)
		return slices.Contains(ids, id(t, tok, "<tool_call>")) || slices.Contains(ids, id(t, tok, "</tool_call>"))
	}
	assert.False(t, forges("tool", options{}))
	assert.False(t, forges("ipython", options{}))
	assert.True(t, forges("tool", options{TrustMessages: true}))
	for _, role := range []string{"system", "user", "assistant"} {
		assert.True(t, forges(role, options{}), "%s names the tags on purpose", role)
	}
}

func TestTheDateCanBeSet(t *testing.T) {
	tok := load(t, withTemplate(t, byteLevel, "{{ strftime_now(messages[0].content) }}"))
	date := time.Date(2001, time.March, 4, 17, 6, 7, 0, time.UTC)
	text, err := tok.RenderChat(chat{user("%d %b %Y, day 1: %-d %B %H:%M 100%%")}, options{Date: date})
	require.NoError(t, err)
	assert.Equal(t, "04 Mar 2001, day 1: 4 March 17:06 100%", text)

	text, err = tok.RenderChat(chat{user("%Y")}, options{})
	require.NoError(t, err)
	assert.Greater(t, text, "2001")
	_, err = tok.RenderChat(chat{user("%Q")}, options{})
	assert.ErrorContains(t, err, "does not support %Q")
}

func TestAStartedReplyIsContinued(t *testing.T) {
	tok := fixture(t, byteLevel)
	started, o := chat{user("a"), reply("It is")}, options{Continue: true}
	prompt, err := tok.EncodeChat(started, o)
	require.NoError(t, err)
	rest := encode(t, tok, " the")
	more, err := tok.EncodeAfterReply(started, rest, chat{user("b")}, o)
	require.NoError(t, err)
	assert.Equal(t, encodeChat(t, tok, user("a"), reply("It is the"), user("b")), slices.Concat(prompt, rest, more))
}

func TestByteLengthsAddUpToTheText(t *testing.T) {
	const text = "the 河水 is\né🙂<think>"
	for _, base := range bothKinds {
		tok := fixture(t, base)
		lengths, sum := tok.ByteLengths(), 0
		for _, id := range append(encode(t, tok, text, tokenizer.Continued), tok.EndTokens()...) {
			sum += lengths[id]
		}
		assert.Equal(t, len(text), sum, base)
	}
}
