package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRowOnTheCPU(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run([]string{"-rows", "tiny-short", "-steps", "1"}, &out, io.Discard))
	assert.Regexp(t, `\| tiny-short \| \d+ \(\d+\.\d\d\) \|`, out.String())
	assert.Contains(t, out.String(), "from the sampler is 0.\n")
}

func TestThreeGroupsInEightHaveEqualRewards(t *testing.T) {
	var equal []int
	for group := range 16 {
		if !rewardsDiffer(group) {
			equal = append(equal, group)
		}
	}
	assert.Equal(t, []int{2, 5, 7, 10, 13, 15}, equal)
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{"-rows gpt": `"gpt" is none of`, "-steps 0": "-steps is 0", "-device tpu": `"tpu"`, "qwen": "not a flag"} {
		assert.ErrorContains(t, run(strings.Fields(args), io.Discard, io.Discard), want)
	}
}
