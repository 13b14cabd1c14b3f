package main

import (
	"io"
	"regexp"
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

func TestThreadsGiveTheSameBits(t *testing.T) {
	digests := map[string]bool{}
	for _, precision := range []string{"float32", "bfloat16"} {
		var out strings.Builder
		args := []string{"-rows", "tiny-short", "-steps", "1", "-threads", "1,3", "-precision", precision}
		require.NoError(t, run(args, &out, io.Discard))
		found := regexp.MustCompile(`digest (\w+)`).FindAllStringSubmatch(out.String(), -1)
		require.Len(t, found, 2)
		assert.Equal(t, found[0][1], found[1][1])
		digests[found[0][1]] = true
	}
	assert.Len(t, digests, 2, "the digest must see the precision")
}

func TestDecodingOnTheCPU(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run([]string{"-decode", "1,3", "-rows", "tiny-short", "-steps", "1"}, &out, io.Discard))
	assert.Regexp(t, `\| tiny-short \| 3 \| \d+\.\d\d \|`, out.String())
}

func TestThreeGroupsInEightHaveEqualRewards(t *testing.T) {
	var equal []int
	for group := range 16 {
		if !workloads[0].rewardsDiffer(group) {
			equal = append(equal, group)
		}
	}
	assert.Equal(t, []int{2, 5, 7, 10, 13, 15}, equal)
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-rows gpt": `"gpt" is none of`, "-steps 0": "-steps is 0", "-device tpu": `"tpu"`, "qwen": "not a flag",
		"-precision int8": `"int8"`, "-threads 0": `"0" is not a positive`,
		"-device cuda -decode 1": "are for -device cpu",
	} {
		assert.ErrorContains(t, run(strings.Fields(args), io.Discard, io.Discard), want)
	}
}
