package tokenizer_test

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/tokenizer"
)

// FuzzLoad starts from the parts and settings of every variant, on a vocabulary small enough to leave the fuzzer's
// effort to them.
func FuzzLoad(f *testing.F) {
	tokenizer.ShortenMatchTimeout(f)
	for _, v := range readVariants(f) {
		var spec object
		readJSON(f, filepath.Join("testdata", v.Base, specFile), &spec)
		maps.Copy(spec, v.Changes[specFile])
		spec["model"] = parse(f, `{"vocab": {"a": 0, "b": 1, "ab": 2, "▁": 3, "<0x0A>": 4},
			"merges": ["a b"], "unk_token": "a", "byte_fallback": true}`)
		specData, _ := json.Marshal(spec)
		configData, _ := json.Marshal(v.Changes[configFile])
		f.Add(string(specData), strings.Replace(string(configData), "null", `{"chat_template": "{{ messages }}"}`, 1))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, spec, config string) {
		writeFile(t, filepath.Join(dir, specFile), spec)
		writeFile(t, filepath.Join(dir, configFile), config)
		tok, err := tokenizer.Load(dir)
		if err != nil {
			require.ErrorContains(t, err, dir)
			return
		}
		const text = " ab\n 12 é<s> <new> <|im_end|>a"
		ids, _ := tok.Encode(text)
		chatIDs, _ := tok.EncodeAfterReply(chat{user(text)}, ids, nil, options{})
		for _, id := range append(chatIDs, ids...) {
			require.True(t, 0 <= id && id < tok.Size(), id)
		}
		require.True(t, utf8.ValidString(tok.Decode(ids)))
	})
}

func FuzzText(f *testing.F) {
	dir := withTemplate(f, byteLevel, "{{ messages[0].content }}")
	change(f, filepath.Join(dir, specFile), object{"normalizer": nil})
	tokenizers := []*tokenizer.Tokenizer{
		load(f, dir), load(f, withTemplate(f, sentencePiece, "{{ messages[0].content }}")),
	}
	for _, text := range []string{" a  b\n", "<|im_end|><think></s>", "\uFDD0\uFDD2<", "e\u0301🙂", "\xff"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "▁", "") // it comes back as a space
		for _, tok := range tokenizers {
			ids, err := tok.Encode(text, tokenizer.Bare, tokenizer.Literal)
			require.Equal(t, utf8.ValidString(text), err == nil)
			if err == nil {
				require.Equal(t, text, tok.Decode(ids, tokenizer.SkipSpecial))
				require.Equal(t, ids, encodeChat(t, tok, user(text)))
			}
		}
	})
}

func FuzzMessage(f *testing.F) {
	f.Add(`{"role": "assistant", "content": null, "tool_calls": [{"function": {"a": [1.5, "<"]}}]}`)
	f.Fuzz(func(t *testing.T, data string) {
		var first, second tokenizer.Message
		if json.Unmarshal([]byte(data), &first) != nil {
			return
		}
		written, err := json.Marshal(first)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(written, &second))
		again, err := json.Marshal(second)
		require.NoError(t, err)
		require.Equal(t, written, again)
	})
}
