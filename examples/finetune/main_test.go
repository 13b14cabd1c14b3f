package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/train"
)

func TestItLearnsSavesAndResumes(t *testing.T) {
	dir := t.TempDir()
	base, file, out := filepath.Join(dir, "base"), filepath.Join(dir, "chats.jsonl"), filepath.Join(dir, "run")
	tok := must(tokenizer.Load("../../tokenizer/testdata/bytelevel"))
	model := must(nn.New(nn.Config{Vocab: tok.Size(), Hidden: 16, FeedForward: 16, Layers: 1, Heads: 1,
		Context: 64}, ops.Device{}, 1))
	require.NoError(t, model.SetTokenizer(tok))
	require.NoError(t, model.Save(base, nn.SaveConfig{}))
	const chat = `{"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "river"}]}`
	require.NoError(t, os.WriteFile(file, []byte(chat), 0o666))

	defer func(args []string) { os.Args = args }(os.Args)
	os.Args = []string{"finetune", base, file, out}
	for range 2 {
		main()
		metrics := must(train.ReadReport(out)).Metrics
		require.Len(t, metrics, 1000)
		require.Less(t, metrics[999]["loss"], metrics[0]["loss"]/10)
	}
	end, _ := tok.ID("<|im_end|>")
	require.Contains(t, must(nn.Load(out, ops.Device{})).Config().EndTokens, end, "it stops on the token that was taught")
}
