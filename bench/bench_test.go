package main

import (
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

var toy = shape{"toy", 256, 32, 301}

func assertAccurate(t *testing.T, env testenv.Env, r row, o *outcome) {
	t.Helper()
	require.NoError(t, o.err)
	result, gradient := env.Tolerance()
	assert.Positive(t, o.seconds)
	if r.kind != distill {
		assert.Less(t, *o.Error, result)
	}
	if slices.Contains([]kind{grpoStep, cispoStep, userStep, crossEntropy, anyUpstream, distill}, r.kind) {
		assert.Less(t, *o.GradientError, gradient)
	}
}

func TestEveryRowAgreesWithFloat64(t *testing.T) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		w, err := newWorkload(toy, env.Device)
		require.NoError(t, err)
		onGPU := slices.Concat(rowsOf("forward", true), rowsOf("train", true), rowsOf("sample", true))
		for _, r := range append(onGPU, rowsOf("sample", false)...) {
			t.Run(r.name, func(t *testing.T) {
				require.True(t, r.fits(toy))
				o := race(1, func() (*contender, error) { return w.ours(r) })[0]
				assertAccurate(t, env, r, o)
				assert.NotEmpty(t, o.Kernel)
			})
		}
	})
}

func TestStockOpsAgreeWithFloat64(t *testing.T) {
	w, err := newWorkload(toy, ops.Device{})
	require.NoError(t, err)
	for _, r := range []row{noGradRow, denseRow} {
		assertAccurate(t, testenv.Env{}, r, race(1, func() (*contender, error) { return w.stockOps(r) })[0])
	}
}

func TestErrorsShowAWrongResult(t *testing.T) {
	for name, spoil := range map[string]float32{"off by one": 1, "NaN": float32(math.NaN())} {
		t.Run(name, func(t *testing.T) {
			w, err := newWorkload(toy, ops.Device{})
			require.NoError(t, err)
			trial, err := w.build(denseRow)
			require.NoError(t, err)
			require.NoError(t, trial.run())
			for _, gradient := range []*ops.Node{trial.dHidden, trial.dWeight} {
				values := gradient.Value().Data().([]float32)
				values[len(values)-1] += spoil
				found, err := trial.gradientError()
				require.NoError(t, err)
				assert.False(t, found < 0.5, "the gradient's error is %v", found)
				require.NoError(t, trial.run())
			}
			w.exact[0].logSumExp += float64(spoil)
			found, err := trial.resultError()
			require.NoError(t, err)
			assert.False(t, found < 0.5, "the result's error is %v", found)
		})
	}
}

func TestUserObjectiveHasItsDerivative(t *testing.T) {
	assert.NoError(t, grpo.CheckObjective(penalised{}))
}

func TestRolloutShares(t *testing.T) {
	for _, s := range slices.Concat(defaultShapes["cuda"], defaultShapes["cpu"][:2]) {
		b := rolloutBatch(s)
		withGrad := slices.DeleteFunc(slices.Clone(b.advantages), func(a float32) bool { return a == 0 })
		assert.InDelta(t, 0.42, float64(b.live())/float64(s.N), 0.01, "%v", s)
		assert.InDelta(t, 0.26, float64(len(withGrad))/float64(s.N), 0.01, "%v", s)
	}
}

func TestModelLearnsItsBatch(t *testing.T) {
	m := modelShape{Layers: 1, H: 32, Heads: 2, FeedForward: 48, V: 301, B: 2, T: 8}
	o := race(2, func() (*contender, error) { return m.ours(testenv.Best(t).Device) })[0]
	require.NoError(t, o.err)
	assert.InDelta(t, math.Log(301), o.Losses[0], 0.2)
	assert.Less(t, o.Losses[1], o.Losses[0])
}

func TestRaceGoesOnAfterAFailure(t *testing.T) {
	var turns string
	enter := func(name string, err error, seconds ...float64) entrant {
		return func() (*contender, error) {
			return &contender{turn: func() ([]float64, error) {
				turns += name
				return seconds, err
			}}, nil
		}
	}
	broken := func() (*contender, error) { return nil, io.ErrClosedPipe }
	outcomes := race(3, enter("a", nil, 1, 9, 2), broken, nil, enter("b", io.EOF), enter("c", nil, 4),
		enter("d", nil, 5))
	assert.Equal(t, "abdc"+"cad"+"cda", turns)
	want := []*outcome{{seconds: 2}, {err: io.ErrClosedPipe}, nil, {err: io.EOF}, {seconds: 4}, {seconds: 5}}
	assert.Equal(t, want, outcomes)
}

func TestEachContenderFollowsEveryOtherEquallyOften(t *testing.T) {
	for n := 2; n <= 6; n++ {
		follows := map[[2]int]int{}
		for round := range 2 * n {
			places := order(n, round)
			for i := 1; i < n; i++ {
				follows[[2]int(places[i-1:])]++
			}
		}
		assert.Len(t, follows, n*(n-1))
		for pair, count := range follows {
			assert.Equal(t, 2, count, "%v of %d", pair, n)
		}
	}
}

func TestCommandPrintsEveryTable(t *testing.T) {
	var out strings.Builder
	args := strings.Fields("-shapes 256x32x301 -models 1x32x2x48x301x2x8 -threads 1,2 -rounds 1 -kernel portable")
	require.NoError(t, run(args, &out, io.Discard))
	tables := strings.Split(out.String(), "\n### ")[1:]
	require.Len(t, tables, len(tableNames))
	for i, rows := range []int{1, 5, 1, 4, 1} {
		lines := strings.Split(strings.TrimSpace(tables[i]), "\n")[2:]
		assert.Len(t, lines, 2+rows, tables[i])
		for _, line := range lines {
			assert.Equal(t, strings.Count(lines[0], "|"), strings.Count(line, "|"), line)
		}
	}
	assert.Contains(t, tables[0], "| portable |")
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-device tpu":             `-device is "tpu"`,
		"-shapes qwen":            `-shapes: "qwen" is neither NxHxV nor one of h256, gpt2, decode`,
		"-shapes 8x0x4":           `"8x0x4"`,
		"-models 2x3":             `-models: "2x3"`,
		"-tables speed":           `-tables: "speed"`,
		"-threads 1,x":            `-threads: "x"`,
		"-rounds 0":               "-rounds is 0",
		"-rows (":                 "missing closing )",
		"-rows nothing":           "select no row",
		"-tables threads":         "needs -threads",
		"-kernel mmx":             `no variant "mmx"`,
		"-python ./missing":       "-python",
		"-device cuda -threads 2": "-threads is for -device cpu",
		"-fused liger":            "-fused needs -device cuda and -python",
		"-fused unsloth":          `-fused: "unsloth"`,
		"forward":                 `"forward" is not a flag`,
	} {
		assert.ErrorContains(t, run(strings.Fields(args), io.Discard, io.Discard), want, args)
	}
}
