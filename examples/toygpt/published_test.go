package main

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/hubtest"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/tokenizer"
)

// chatModel is workspace, with a random model in the folder base that has a
// tokenizer.json and a chat template, and two chats in chats.jsonl.
func chatModel(t *testing.T) *tokenizer.Tokenizer {
	workspace(t)
	files := filepath.Join(source, "../../tokenizer/testdata/bytelevel")
	tokens, err := tokenizer.Load(files)
	require.NoError(t, err)
	model, err := nn.New(nn.Config{Vocab: tokens.Size(), Hidden: 32, FeedForward: 64, Layers: 1, Heads: 2,
		Context: 64}, ops.Device{}, 1)
	require.NoError(t, err)
	require.NoError(t, model.Save("base", nn.SaveConfig{}))
	require.NoError(t, os.CopyFS("base", os.DirFS(files)))
	write(t, "chats.jsonl", `{"messages": [{"role": "user", "content": "hi"}], "answer": "🙂 sheep"}
		{"messages": [{"role": "user", "content": "bye"}], "answer": "river"}`)
	return tokens
}

const teachChats = "sft -model base -out chat -steps 100 -batch 4 -rate 1e-2 chats.jsonl"

// writes keeps each write apart.
type writes []string

func (w *writes) Write(p []byte) (int, error) {
	if len(p) > 0 {
		*w = append(*w, string(p))
	}
	return len(p), nil
}

func TestChatIsTaughtAndItsReplyStreamed(t *testing.T) {
	chatModel(t)
	require.Contains(t, toygpt(t, teachChats+" -eval chats.jsonl"), "greedy, on 2 held-out prompts: 0.000 -> 1.000")
	var reply writes
	require.NoError(t, run(t.Context(), strings.Fields("sample -model chat -chat -temperature 0 hi"), &reply, io.Discard))
	require.Equal(t, "🙂 sheep\n", strings.Join(reply, ""))
	require.Equal(t, "🙂", reply[0], "four tokens, written as soon as they are a character")
}

func TestEveryWayToWriteAChatGivesTheSameRun(t *testing.T) {
	chatModel(t)
	const line = "sft -model base -steps 2 -batch 4 -out "
	toygpt(t, line+"want chats.jsonl")
	chats := read(t, "chats.jsonl")
	for args, text := range map[string]string{
		"in-prompt.jsonl":                   strings.ReplaceAll(chats, "messages", "prompt"),
		"named.jsonl -messages-column chat": strings.ReplaceAll(chats, `"messages"`, `"prompt": "no", "chat"`),
		"last-turn.jsonl": strings.NewReplacer(`], "answer"`, `, {"role": "assistant", "content"`, `p"}`,
			`p"}]}`, `r"}`, `r"}]}`).Replace(chats),
		"plain.csv -chat": "prompt,answer\nhi,🙂 sheep\nbye,river\n",
		"cells.csv": "messages,answer\n" + `"[{""role"":""user"",""content"":""hi""}]",🙂 sheep` + "\n" +
			`"[{""role"":""user"",""content"":""bye""}]",river`,
	} {
		file := strings.Fields(args)[0]
		write(t, file, text)
		toygpt(t, line+file+".run "+args)
		require.Equal(t, metricsOf(t, "want"), metricsOf(t, file+".run"), args)
	}
}

func TestTokenizeNeedsOnlyTheTokenizersFiles(t *testing.T) {
	tokens := chatModel(t)
	hub := hubtest.Start(t, map[string]fs.FS{"some/model": os.DirFS("base")})
	write(t, "texts.jsonl",
		`{"text": ""} {"text": "a<|im_end|>"} {"messages": [{"role": "user", "content": "a<|im_end|>"}]}`)
	for flags, wantEnds := range map[string]int{"": 1, "-trust-messages": 2} {
		lines := decodeLines[struct{ IDs []int }](t, toygpt(t, "tokenize -model some/model texts.jsonl "+flags))
		eos, _ := tokens.EOS()
		require.Equal(t, []int{}, lines[0].IDs)
		require.Equal(t, []int{64, eos}, lines[1].IDs)
		require.Equal(t, "<|im_start|>user\na<|im_end|><|im_end|>\n<|im_start|>assistant\n", tokens.Decode(lines[2].IDs))
		ends := 0
		for _, id := range lines[2].IDs {
			if id == eos {
				ends++
			}
		}
		require.Equal(t, wantEnds, ends)
	}
	require.NotContains(t, strings.Join(hub.Downloads(), " "), "safetensors")
}

func TestAdapterOfAModelOnTheHub(t *testing.T) {
	chatModel(t)
	toygpt(t, teachChats)
	hubtest.Start(t, map[string]fs.FS{"some/model": os.DirFS("chat")})
	write(t, "swapped.csv", "prompt,answer\nhi,river\nbye,🙂 sheep\n")
	const adapt = "sft -model some/model -lora 4 -batch 4 -rate 1e-2 -warmup 80 -chat swapped.csv -out "
	_, stderr, err := try(t, adapt+"adapter -steps 80")
	require.NoError(t, err)
	require.Contains(t, stderr, "downloading model.safetensors")
	require.NoFileExists(t, "adapter/model.safetensors")
	require.Contains(t, read(t, "adapter/adapter_config.json"), `"some/model"`)

	toygpt(t, adapt+"resumed -steps 5")
	toygpt(t, adapt+"resumed -steps 80 -resume")
	require.True(t, read(t, "adapter/adapter_model.safetensors") == read(t, "resumed/adapter_model.safetensors"))

	toygpt(t, "merge -model adapter -out merged")
	for model, want := range map[string]string{"some/model": "🙂 sheep\n", "adapter": "river\n", "merged": "river\n"} {
		require.Equal(t, want, toygpt(t, "sample -chat -temperature 0 hi -model", model))
	}
	_, _, err = try(t, "merge -model adapter -out merged")
	require.ErrorContains(t, err, "not empty")

	// The reference is -model as it was given, so with any adapter that it came with.
	const reinforce = "rl -steps 1 -updates 1 -beta 0.1 -chat swapped.csv "
	for out, flags := range map[string]string{"further": "-model adapter", "new": "-model merged -lora 2"} {
		toygpt(t, reinforce+flags, "-out", out)
		require.InDelta(t, 0, metricsOf(t, out)[0]["kl"], 1e-9)
		require.FileExists(t, out+"/adapter_model.safetensors")
	}
	_, _, err = try(t, reinforce+"-model adapter -lora 2 -out other")
	require.ErrorContains(t, err, "already an adapter, of rank 4")
}

func TestResumingRefusesAChangedTokenizer(t *testing.T) {
	chatModel(t)
	const line = "sft -model base -out run -batch 2 sums.jsonl -resume -steps "
	toygpt(t, line+"1")
	write(t, "base/chat_template.jinja", "{{ messages[0].content }}")
	_, _, err := try(t, line+"2")
	require.ErrorContains(t, err, "the tokenizer was")
}

func TestChatKeepsTheConversation(t *testing.T) {
	chatModel(t)
	turns := func(name string) string {
		return `{"messages": [{"role": "user", "content": "` + name + `"}, {"role": "assistant", "content": "yes"},
			{"role": "user", "content": "who"}, {"role": "assistant", "content": "` + name + `"}]}`
	}
	write(t, "chats.jsonl", turns("hi")+turns("bye"))
	toygpt(t, "sft -model base -out chat -steps 300 -rate 1e-2 chats.jsonl")
	defer func(was io.Reader) { stdin = was }(stdin)
	for _, name := range []string{"hi", "bye"} {
		stdin = strings.NewReader(name + "\r\n\nwho")
		require.Equal(t, "yes\n"+name+"\n", toygpt(t, "chat -model chat -temperature 0"))
	}
	stdin = strings.NewReader(strings.Repeat("hi\n", 40))
	_, stderr, err := try(t, "chat -model chat -temperature 0")
	require.NoError(t, err, "a chat may be longer than the context")
	require.Contains(t, stderr, "forgets the oldest turn")
}

func TestTokenizeShowsWhatIsTrained(t *testing.T) {
	tokens := chatModel(t)
	line := decodeLines[struct{ IDs, Mask []int }](t, toygpt(t, "tokenize -model base -mask -system brief chats.jsonl"))[1]
	var trained []int
	for i, id := range line.IDs {
		if line.Mask[i] == 1 {
			trained = append(trained, id)
		}
	}
	require.Equal(t, "river<|im_end|>", tokens.Decode(trained))
	require.Contains(t, tokens.Decode(line.IDs), "system\nbrief")
}

func TestResumingOnAnotherDayKeepsTheTemplatesDate(t *testing.T) {
	chatModel(t)
	write(t, "base/chat_template.jinja", `{{ strftime_now("%Y") }}`+read(t, "base/chat_template.jinja"))
	const line = "sft -model base -out run -resume chats.jsonl -steps "
	toygpt(t, line+"1")
	toygpt(t, line+"2")

	// If the recorded date were not the template's, changing it would change no token.
	model, optimizer, err := nn.Resume("run", ops.Device{}, nn.DefaultAdamW(1))
	require.NoError(t, err)
	model.Metadata["run"] = regexp.MustCompile(`"the date":"\d+`).ReplaceAllString(model.Metadata["run"],
		`"the date":"1999`)
	require.NoError(t, model.Save("run", nn.SaveConfig{Optimizer: optimizer}))
	_, _, err = try(t, line+"3")
	require.ErrorContains(t, err, "the digest of the data was")
}
