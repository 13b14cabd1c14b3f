package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
)

func TestBadCommandLinesAreExplained(t *testing.T) {
	workspace(t)
	write(t, "empty.txt", "\n")
	for line, want := range map[string]string{
		"train": `no command "train", only chat, eval, merge, plot, pretrain, ` +
			"rl, sample, score, sft,",
		"-objective ppo":                         "want one of cispo, dapo, drgrpo, grpo, gspo, sapo",
		"-group 1":                               `-group is "1", want 2 to 1024`,
		"-rate NaN":                              "-rate is",
		"-temperature 0":                         "want more than 0",
		"-resume":                                "want -out beside it",
		"-device tpu":                            "want cpu, cuda or cuda:N",
		"-fast":                                  "not defined: -fast; see toygpt -h",
		"-mini-batches 17":                       "want at most -prompts",
		"-objective cispo -clip-high 0.3":        "want -objective grpo, dapo, drgrpo or gspo beside it",
		"-max-weight 2":                          "want -objective cispo beside it",
		"-kl k1":                                 "want -beta beside it",
		"-scaling unit":                          "want one of batch, group, leave-one-out, none",
		"pretrain text.txt":                      "-out is missing",
		"pretrain -out text.txt text.txt":        `-out is "text.txt", want a folder, not a file`,
		"pretrain -out run":                      "a file is missing",
		"sample -model m one two":                `"two" is one too many`,
		"sample -model m -top-p 0":               "want more than 0; for the most likely token, use -top-k 1",
		"eval sums.jsonl":                        "-model: want one or two",
		"pretrain -out run empty.txt":            "empty.txt",
		"pretrain -out run -kv-heads 3 text.txt": "3 key-value heads do not divide",
		"sft -out run empty.txt":                 "empty.txt",
		"sft -out run -model m -layers 2 x":      "whose checkpoint decides it",
		"sft -out run -reward-command cat x":     "want -eval beside it",
		"sft -out run -lora 4 x":                 "want -model beside it",
		"rl -out run -model m -reference r x":    "want -beta beside it",
		"rl -out run -model m":                   "want either a file of tasks or -task",
		"rl -out run -model m -task sums":        "want one of middle-word",
		"eval -model m -reward best x":           "contains, exact, final-answer, number",
		"eval -model m -reward exact=x x":        "weight",
		"plot -out sums.jsonl run":               "want a name that ends in .png",
		"sample -model nowhere":                  "nowhere",
		"sample -model m -chat":                  "-chat needs a message",
	} {
		_, _, err := try(t, line)
		assert.ErrorContains(t, err, want)
	}
	require.NoDirExists(t, "run")
	for name := range commands {
		help := toygpt(t, name+" -h")
		assert.True(t, strings.HasPrefix(help, "Usage: toygpt "+name), help)
		assert.Contains(t, help, "Flags:\n  -")
	}
}

func TestFlagsReachEverySettingOfTheLoss(t *testing.T) {
	type want struct {
		loss    grpo.Config
		scaling grpo.Scaling
	}
	for line, want := range map[string]want{
		"":                                 {loss: grpo.Default()},
		"-objective cispo":                 {loss: cispo.Default().GRPO()},
		"-objective gspo":                  {loss: grpo.GSPO()},
		"-objective sapo":                  {loss: grpo.SAPO()},
		"-objective drgrpo":                {grpo.DrGRPO(0), grpo.Unscaled},
		"-objective drgrpo -scaling batch": {grpo.DrGRPO(0), grpo.BatchDeviation},
		"-objective dapo -clip-low 0":      {loss: grpo.Config{Objective: grpo.Clipped{High: 0.28}}},
		"-objective sapo -gate-negative 2": {loss: grpo.Config{
			Objective: grpo.SoftGate{Positive: 1, Negative: 2}, Aggregation: grpo.SequenceMean,
		}},
		"-clip-high 0.3 -dual-clip 3 -ratio sequence -aggregation fixed-length " +
			"-beta 0.1 -kl k2 -entropy-bonus 0.2": {loss: grpo.Config{
			Objective: grpo.Clipped{Low: 0.2, High: 0.3, Dual: 3}, Ratio: grpo.PerSequence, Aggregation: grpo.FixedLength,
			Beta: 0.1, KL: grpo.K2, EntropyBonus: 0.2,
		}},
		"-objective cispo -min-weight 0.5 -max-weight 2 -mask-below 0.8": {loss: cispo.Config{
			MinWeight: 0.5, MaxWeight: 2, MaskBelow: 0.8,
		}.GRPO()},
	} {
		in := newInvocation(t.Context(), "", strings.Fields(line), io.Discard, io.Discard)
		f := newLossFlags(in)
		_, err := in.parse("", 0, 0)
		require.NoError(t, err)
		assert.Equal(t, want.loss, f.loss, line)
		assert.Equal(t, want.scaling, f.scaling, line)
	}
}

func TestWorkTooLargeForTheHostIsRefusedBeforeItStarts(t *testing.T) {
	const weightBytes = 128 * 7 * 4096 * 4096 * 4
	if nn.HostMemory() >= weightBytes {
		t.Skip("the host may hold these weights, which would take minutes to draw")
	}
	workspace(t)
	_, _, err := try(t, "pretrain -layers 128 -hidden 4096 -heads 32 -feed-forward 4096 -out run text.txt")
	require.ErrorContains(t, err, "memory")
	require.NoDirExists(t, "run")
}

func TestSettingsThatMisleadAreWarnedOf(t *testing.T) {
	workspace(t)
	requireWarnsOnce(t, "transformers will refuse",
		"pretrain -out odd -steps 1 -layers 1 -hidden 18 -heads 4 -context 8 text.txt")
}
