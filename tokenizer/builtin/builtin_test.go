package builtin_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	tiktoken "github.com/tiktoken-go/tokenizer/codec"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/tokenizer/builtin"
)

func Example() {
	tok, err := builtin.Named("gpt2")
	if err != nil {
		panic(err)
	}
	fmt.Println(tok.Encode("Hello world<|endoftext|>"))
	// Output: [15496 995 50256] <nil>
}

func named(t *testing.T, name string) *tokenizer.Tokenizer {
	tok, err := builtin.Named(name)
	require.NoError(t, err)
	return tok
}

func encode(t *testing.T, tok *tokenizer.Tokenizer, text string, opts ...tokenizer.EncodeOption) []int {
	ids, err := tok.Encode(text, opts...)
	require.NoError(t, err)
	return ids
}

// texts returns prose and code, and random runs of GPT-2's tokens and of odd characters.
func texts(t *testing.T) []string {
	corpus, err := os.ReadFile("../testdata/corpus.txt")
	require.NoError(t, err)
	texts := []string{string(corpus), "a<|endoftext|>b"}
	scraps := strings.Split("  |\n\n|\r|\t|\u00a0|\u3000|'s|'S|'ll|é|河|🙂|½|1000|\x00|.| ", "|")
	gpt2, random := named(t, "gpt2"), rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var text strings.Builder
		for range 20 {
			if random.IntN(4) == 0 {
				text.WriteString(scraps[random.IntN(len(scraps))])
			}
			text.WriteString(strings.TrimSpace(gpt2.Decode([]int{random.IntN(50256)})))
		}
		texts = append(texts, text.String())
	}
	return texts
}

func TestBytesAreTheirValues(t *testing.T) {
	tok := named(t, "bytes")
	end, _ := tok.EOS()
	require.Equal(t, [2]int{257, 256}, [2]int{tok.Size(), end})
	for _, text := range texts(t) {
		var want []int
		for _, b := range []byte(text) {
			want = append(want, int(b))
		}
		require.Equal(t, want, encode(t, tok, text))
		require.Equal(t, text, tok.Decode(append(want, end), tokenizer.SkipSpecial))
	}
}

func TestGPT2GivesTiktokensIDs(t *testing.T) {
	tok, reference := named(t, "gpt2"), tiktoken.NewR50kBase()
	end, _ := tok.EOS()
	require.Equal(t, [2]int{50257, 50256}, [2]int{tok.Size(), end})
	for _, text := range texts(t) {
		want, _, err := reference.Encode(text)
		require.NoError(t, err)
		got := encode(t, tok, text, tokenizer.Literal)
		require.Equal(t, fmt.Sprint(want), fmt.Sprint(got), "%q", text)
		require.Equal(t, text, tok.Decode(got))
	}
}

func newModel(t *testing.T, vocab int) *nn.Model {
	cfg := nn.Config{Vocab: vocab, Hidden: 4, FeedForward: 4, Layers: 1, Heads: 2, Context: 8}
	m, err := nn.New(cfg, ops.Device{}, 1)
	require.NoError(t, err)
	return m
}

func TestLoadFindsTheTokenizerThatMetadataNames(t *testing.T) {
	save := func(name string, change func(*nn.Model) error) string {
		m, dir := newModel(t, 300), t.TempDir()
		m.Metadata["tokenizer"] = name
		require.NoError(t, change(m))
		require.NoError(t, m.Save(dir, nn.SaveConfig{}))
		return dir
	}
	nothing := func(*nn.Model) error { return nil }
	chat, err := named(t, "bytes").WithChat()
	require.NoError(t, err)
	for dir, want := range map[string]*tokenizer.Tokenizer{
		save("bytes", nothing): named(t, "bytes"),
		save("gpt2", func(m *nn.Model) error { return m.AddLoRA(nn.LoRA{Rank: 1}) }): named(t, "gpt2"),
		save("bytes", func(m *nn.Model) error { return m.SetTokenizer(chat) }):       chat,
	} {
		got, err := builtin.Load(dir)
		require.NoError(t, err)
		require.Equal(t, want.Fingerprint(), got.Fingerprint())
	}
	for _, dir := range []string{save("", nothing), t.TempDir()} {
		_, err = builtin.Load(dir)
		require.ErrorIs(t, err, fs.ErrNotExist)
	}
	_, err = builtin.Load(save("words", nothing))
	require.ErrorContains(t, err, `"words" is none of the built-in ones, ["bytes" "gpt2"]`)
}

const chat = `{"tools": [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}],
"messages": [
	{"role": "system", "content": "Be brief."},
	{"role": "user", "content": "What is 2 + 3, señor?"},
	{"role": "assistant", "content": null, "reasoning_content": "Ask.", "tool_calls": [
		{"type": "function", "function": {"name": "add", "arguments": {"a": 2, "b": 3}}},
		{"type": "function", "function": {"name": "add", "arguments": {}}}]},
	{"role": "tool", "content": "5"},
	{"role": "assistant", "content": "It is 5."},
	{"role": "user", "content": "Thanks."}]}`

func encodeChat(t *testing.T, tok *tokenizer.Tokenizer) []int {
	var c struct {
		Tools    []json.RawMessage
		Messages []tokenizer.Message
	}
	require.NoError(t, json.Unmarshal([]byte(chat), &c))
	ids, err := tok.EncodeChat(c.Messages, tokenizer.ChatOptions{Tools: c.Tools})
	require.NoError(t, err)
	return ids
}

func TestWithChatWritesChatML(t *testing.T) {
	tok, err := named(t, "bytes").WithChat()
	require.NoError(t, err)
	require.Equal(t, 257+tokenizer.ChatTokens, tok.Size())
	require.Equal(t, `<|im_start|>tools
{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
<|im_end|>
<|im_start|>system
Be brief.<|im_end|>
<|im_start|>user
What is 2 + 3, señor?<|im_end|>
<|im_start|>assistant
<think>
Ask.
</think>
<tool_call>
{"name": "add", "arguments": {"a": 2, "b": 3}}
</tool_call>
<tool_call>
{"name": "add", "arguments": {}}
</tool_call><|im_end|>
<|im_start|>tool
5<|im_end|>
<|im_start|>assistant
It is 5.<|im_end|>
<|im_start|>user
Thanks.<|im_end|>
<|im_start|>assistant
`, tok.Decode(encodeChat(t, tok)))
}

func TestTransformersLoadsWhatIsSaved(t *testing.T) {
	python := os.Getenv("LOGITLESS_PYTHON")
	if python == "" {
		t.Skip("LOGITLESS_PYTHON does not name a Python with transformers")
	}
	must := func(tok *tokenizer.Tokenizer, err error) *tokenizer.Tokenizer {
		require.NoError(t, err)
		return tok
	}
	added := []tokenizer.Token{{Text: "<plain>"}, {Text: "<control>", Special: true}}
	type result struct {
		Texts [][]int
		Chat  []int
		End   int
	}
	texts := append(texts(t), "a<plain> b <control>c")
	want := map[string]result{}
	var folders []string
	for i, tok := range []*tokenizer.Tokenizer{
		named(t, "bytes"),
		must(named(t, "bytes").WithChat()),
		must(must(named(t, "gpt2").WithChat()).WithTokens(added...)),
		must(must(tokenizer.Load("../testdata/bytelevel")).WithTokens(added...)),
		must(must(tokenizer.Load("../testdata/sentencepiece")).WithTokens(added...)),
	} {
		var r result
		r.End, _ = tok.EOS()
		for _, text := range texts {
			r.Texts = append(r.Texts, encode(t, tok, text))
		}
		if i == 1 || i == 2 {
			r.Chat = encodeChat(t, tok)
		}
		alone, beside := t.TempDir(), t.TempDir()
		require.NoError(t, tok.Save(alone))
		m := newModel(t, tok.Size())
		require.NoError(t, m.SetTokenizer(tok))
		require.NoError(t, m.Save(beside, nn.SaveConfig{}))
		folders = append(folders, alone, beside)
		want[alone], want[beside] = r, r
	}

	request, err := json.Marshal(struct {
		Folders, Texts []string
		Chat           json.RawMessage
	}{folders, texts, json.RawMessage(chat)})
	require.NoError(t, err)
	var log strings.Builder
	command := exec.CommandContext(t.Context(), python, filepath.Join("testdata", "encode.py"))
	command.Stdin = bytes.NewReader(request)
	command.Stderr = &log
	command.Env = append(os.Environ(), "HF_HUB_OFFLINE=1")
	answer, err := command.Output()
	require.NoError(t, err, log.String())
	var got map[string]result
	require.NoError(t, json.Unmarshal(answer, &got))
	for i, dir := range folders {
		require.Equal(t, want[dir].End, got[dir].End, "folder %d", i)
		require.Equal(t, want[dir].Chat, got[dir].Chat, "folder %d", i)
		for j, text := range texts {
			require.Equal(t, want[dir].Texts[j], got[dir].Texts[j], "folder %d: %.200q", i, text)
		}
	}
}
