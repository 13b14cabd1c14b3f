package main

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/ops"
)

func TestEveryKindOfRowOnTheCPU(t *testing.T) {
	rows := []string{"sample tiny 2 8 16", "decode tiny 3 8 4", "train tiny 2 16", "step tiny+lora 2 8 16"}
	var out strings.Builder
	require.NoError(t, run(append([]string{"-device", "cpu", "-repeats", "1"}, rows...), &out, io.Discard))
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")[2:]
	require.Len(t, lines, len(rows))
	for i, line := range lines {
		assert.Regexp(t, `^\| [1-9]\d* \| \d+\.\d \| \d+\.\d \| – \| – \|`, strings.TrimPrefix(line, "| "+rows[i]+" "))
	}
}

func TestThePeerIsToldOurLengths(t *testing.T) {
	for text, want := range map[string]func(lengths []int) bool{
		"decode tiny 3 8 20": func(lengths []int) bool { return slices.Equal(lengths, []int{20}) },
		"sample tiny 3 8 20": func(lengths []int) bool { return len(lengths) == 8 && slices.Min(lengths) < 20 },
	} {
		r, err := parseRow(text)
		require.NoError(t, err)
		o, err := r.measure(ops.Device{}, 1)
		require.NoError(t, err)
		require.Len(t, o.lengths, 3)
		for _, lengths := range o.lengths {
			assert.True(t, want(lengths), "%s: %v", text, lengths)
		}
	}
}

func TestOurTimesOutliveAPeerThatFails(t *testing.T) {
	var out strings.Builder
	err := run([]string{"-device", "cpu", "-python", "no-such-python", "train tiny 1 8"}, &out, io.Discard)
	assert.ErrorContains(t, err, "the peer of train tiny 1 8")
	assert.Contains(t, out.String(), "| train tiny 1 8 |")
}

// tiny has 34,816 weights, of which 18,432 are outside the head, and caches 128 bytes for a token.
func TestLimit(t *testing.T) {
	r, err := parseRow("sample tiny 2 10 4")
	require.NoError(t, err)
	lengths := [][]int{{3, 2}, {1, 2}}
	const firstCached, secondCached = 10 + 2 + 10 + 1, 10 + 2
	assert.InDelta(t, 2*2*34816+128*(firstCached+secondCached), r.limit(lengths, rates{1, 1e30}), 1e-6)
	assert.InDelta(t, 20*(2*18432+1280)+2*34816*(3+1), r.limit(lengths, rates{1e30, 1}), 1e-6)

	r, err = parseRow("train tiny 2 10")
	require.NoError(t, err)
	assert.InDelta(t, 3*20*(2*34816+1280)+30*34816/2, r.limit(nil, rates{2, 1}), 1e-6)
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"fly 4b 1 1": "must start with sample", "train": "all in one argument", "train 9b 1 1": `"9b" is none of`,
		"train 4b 0 1": `"0" is not a positive`, "decode 4b 1 32768 1": "32769 tokens are more than the context",
		"-device=tpu": `"tpu"`, "-repeats=0": "-repeats is 0", "-device=cpu,-portable": "are for -device cuda",
	} {
		_, err := parse(strings.Split(args, ","), io.Discard)
		assert.ErrorContains(t, err, want)
	}
	_, err := parse(nil, io.Discard)
	assert.NoError(t, err, "the default rows")
}
