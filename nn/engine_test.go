package nn_test

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// roomy is tiny with a context of many pages.
func roomy() nn.Config {
	cfg := tiny
	cfg.Context = 400
	return cfg
}

// spell gives a token one to three letters, so that a text can begin and end within one.
func spell(tokens []int) string {
	var text strings.Builder
	for _, id := range tokens {
		text.WriteString(strings.Repeat(string(rune('a'+id)), 1+id%3))
	}
	return text.String()
}

func randomRequest(r *rand.Rand) nn.Request {
	request := nn.Request{
		Prompt:    randomTexts(r.Uint64(), 1, 1+r.IntN(50), tiny.Vocab)[0],
		MaxTokens: 1 + r.IntN(40),
		Sampling:  []*nn.Sampling{nil, nil, {}, {Temperature: 0.7, TopK: 4}, {Temperature: 1.5, TopP: 0.8}}[r.IntN(5)],
		Stop:      [][]int{nil, nil, {3}}[r.IntN(3)],
		StopTexts: [][]string{nil, {"cd", "ba"}}[r.IntN(2)],
	}
	if r.IntN(4) == 0 {
		request.Candidates = r.Perm(tiny.Vocab)[:1+r.IntN(5)]
	}
	for range 1 + r.IntN(3) {
		request.Seeds = append(request.Seeds, r.Int64())
	}
	return request
}

// inPieces generates the completions of a request with pauses, of which some lose their place.
func inPieces(ctx context.Context, g *nn.Generator, request nn.Request, r *rand.Rand) ([]nn.Completion, error) {
	piece := request
	piece.Pause = true
	piece.MaxTokens = 1 + r.IntN(request.MaxTokens)
	completions, err := g.GenerateContext(ctx, []nn.Request{piece})
	for i := range completions {
		c := &completions[i]
		for !c.Stopped && len(c.Tokens) < request.MaxTokens {
			piece.Prompt = slices.Concat(request.Prompt, c.Tokens)
			piece.Seeds = request.Seeds[i : i+1]
			piece.Drawn = len(c.Tokens)
			piece.MaxTokens = 1 + r.IntN(request.MaxTokens-len(c.Tokens))
			piece.Resume = c.Paused
			if r.IntN(5) == 0 {
				c.Paused.Release()
			}
			more, err := g.GenerateContext(ctx, []nn.Request{piece})
			if err != nil {
				return nil, err
			}
			more[0].Tokens = slices.Concat(c.Tokens, more[0].Tokens)
			more[0].LogProbs = slices.Concat(c.LogProbs, more[0].LogProbs)
			*c = more[0]
		}
		if r.IntN(5) > 0 { // the others are forgotten
			c.Paused.Release()
		}
		c.Paused = nil
	}
	return completions, err
}

// windowed keeps two kinds of state: its first layer has a window, and its second none.
func windowed(t testing.TB, d ops.Device) *nn.Model {
	sizes := models.Llama{Vocab: tiny.Vocab, Hidden: 16, FeedForward: 8, Layers: 2, Heads: 2, Context: 400, Window: 19}
	m, err := nn.Build(models.OLMo3{Llama: sizes, Windowed: []bool{true, false}}, d, 1)
	require.NoError(t, err)
	return m
}

// hybrid keeps a state of fixed size in its first layer, and pages in its second.
func hybrid(t testing.TB, d ops.Device) *nn.Model {
	sizes := models.Llama{Vocab: tiny.Vocab, Hidden: 16, FeedForward: 8, Layers: 2, Heads: 2, Context: 400}
	m, err := nn.Build(layer.Func(func(b *layer.Builder) layer.Output {
		// With its usual weights, the state would be too faint to change a bit of a log-probability.
		return models.Qwen35{Llama: sizes, Recurrent: []bool{true, false}}.Build(b.WithInit(layer.Normal(0.3)))
	}), d, 1)
	require.NoError(t, err)
	return m
}

func TestACompletionIsTheSameHoweverItIsRun(t *testing.T) {
	var seed uint64
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		seed++
		if testenv.Long() || env.Backend().Remote() || seed == 1 {
			requireSameHoweverRun(t, withLargeWeights(t, roomy(), env.Device), seed)
			requireSameHoweverRun(t, windowed(t, env.Device), seed)
			requireSameHoweverRun(t, hybrid(t, env.Device), seed)
		}
	})
}

func requireSameHoweverRun(t *testing.T, m *nn.Model, seed uint64) {
	const callers, each = 6, 4
	random := rand.New(rand.NewPCG(seed, 0))
	cfg := nn.GeneratorConfig{MaxTokens: 1, Temperature: 1, Decode: spell}
	alone := newGenerator(t, m, cfg)
	requests, want := make([]nn.Request, callers*each), make([][]nn.Completion, callers*each)
	for i := range requests {
		requests[i] = randomRequest(random)
		for _, seed := range requests[i].Seeds {
			one := requests[i]
			one.Seeds = []int64{seed}
			want[i] = append(want[i], generate(t, alone, one)...)
		}
		if r, c := requests[i], want[i][0]; r.Sampling == nil && r.Candidates == nil {
			trained := score(t, m, slices.Concat(r.Prompt, c.Tokens))
			require.Equal(t, trained[len(r.Prompt)-1:], c.LogProbs, "the graph's, of request %d", i)
		}
	}
	for _, limits := range [][2]int{{0, 0}, {0, 96}, {0, 400}, {3, 0}} {
		cfg.MaxSequences, cfg.CacheTokens = limits[0], limits[1]
		g := newGenerator(t, m, cfg)
		require.Equal(t, slices.Concat(want...), generate(t, g, requests...), "in one call, within %v", limits)
		g.Release() // so that its memory grows while sequences run
		var running sync.WaitGroup
		for caller := range callers {
			r := rand.New(rand.NewPCG(random.Uint64(), 0))
			running.Go(func() {
				for i := caller; i < len(requests); i += callers {
					cancelMidway(t, g, requests[r.IntN(len(requests))])
					got, err := inPieces(t.Context(), g, requests[i], r)
					assert.NoError(t, err)
					assert.Equal(t, want[i], got, "request %d, within %v", i, limits)
				}
			})
		}
		running.Wait()
	}
}

func cancelMidway(t *testing.T, g *nn.Generator, request nn.Request) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	request.OnToken = func(int, int) { cancel() }
	request.Pause = true
	if _, err := g.GenerateContext(ctx, []nn.Request{request}); err != nil {
		assert.ErrorIs(t, err, context.Canceled)
	}
}

// joinedBy returns the completions of a request, with the error of another that arrives after its first token.
func joinedBy(t *testing.T, m *nn.Model, first, second nn.Request) (completions []nn.Completion, err error) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // the CPU's helpers poll by a clock, which synctest stops
	synctest.Test(t, func(t *testing.T) {
		g := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 1})
		var joining sync.WaitGroup
		defer joining.Wait()
		join := sync.OnceFunc(func() {
			joining.Go(func() { _, err = g.Generate([]nn.Request{second}) })
			synctest.Wait()
		})
		first.OnToken = func(int, int) { join() }
		completions = generate(t, g, first)
	})
	return completions, err
}

// An adapter's matrices and a hybrid's gains are prepared beside the activations, which a larger call replaces.
func TestALargerCallThatJoinsChangesNoCompletion(t *testing.T) {
	for _, d := range []ops.Device{{}, testenv.Pretend().Device} {
		adapted := withLargeWeights(t, roomy(), d)
		require.NoError(t, adapted.AddLoRA(nn.LoRA{Rank: 2}))
		require.NoError(t, adapted.Fill(func(_ string, i int) float32 { return float32(i%7-3) / 8 }))
		gained := hybrid(t, d)
		require.NoError(t, gained.Fill(func(_ string, i int) float32 { return float32(i%7-3) / 8 }))
		for _, m := range []*nn.Model{adapted, gained} {
			short, long := requestsOf(5)[0], requestsOf(200)[0]
			short.MaxTokens = 8
			want := generate(t, newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 1}), short)
			got, err := joinedBy(t, m, short, long)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
	}
}

func TestACallWhoseActivationsDoNotFitEndsAlone(t *testing.T) {
	short, wide := requestsOf(5)[0], requestsOf(5)[0]
	short.MaxTokens = 8
	wide.Seeds = make([]int64, 1000)
	d, env := testenv.Limit(1 << 30)
	m := withLargeWeights(t, roomy(), env.Device)
	g := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 1})
	want := generate(t, g, short)
	d.Leave(16 << 10)
	g.Release()
	got, err := joinedBy(t, m, short, wide)
	require.ErrorIs(t, err, ops.ErrOutOfMemory)
	require.ErrorContains(t, err, "the activations of 1024 tokens")
	require.Equal(t, want, got)
}

// The running call's cache must still grow, and a call that joins may not take the room for that.
func TestTheActivationsOfAnotherCallLeaveRoomForARunningOne(t *testing.T) {
	cfg := tiny
	cfg.Layers = 8
	cfg.Context = 1200
	running, wide := requestsOf(5)[0], requestsOf(5)[0]
	running.MaxTokens = 500
	wide.Seeds = make([]int64, 1000)
	alone := newGenerator(t, withLargeWeights(t, cfg, testenv.Pretend().Device), nn.GeneratorConfig{MaxTokens: 1})
	want := generate(t, alone, running)
	for free, other := range map[int]nn.Request{690 << 10: wide, 1070 << 10: requestsOf(1100)[0]} {
		d, env := testenv.Limit(1 << 30)
		m := withLargeWeights(t, cfg, env.Device)
		d.Leave(free)
		got, err := joinedBy(t, m, running, other)
		require.ErrorIs(t, err, ops.ErrOutOfMemory)
		require.ErrorContains(t, err, "need a cache of")
		require.Equal(t, want, got)
	}
}

func TestAStopTextEndsWithTheTokenThatCompletesIt(t *testing.T) {
	m := withLargeWeights(t, roomy(), ops.Device{})
	g := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 120, Temperature: 2, Decode: spell})
	request := requestsOf(5)[0]
	free := generate(t, g, request)[0].Tokens
	text, random := spell(free), rand.New(rand.NewPCG(1, 1))
	for range 40 {
		length := 1 + random.IntN(40)
		stop := text[random.IntN(len(text)-length):][:length]
		end := 1
		for !strings.Contains(spell(free[:end]), stop) {
			end++
		}
		request.StopTexts = []string{"never", stop}
		c := generate(t, g, request)[0]
		require.Equal(t, free[:end], c.Tokens, stop)
		require.True(t, c.Stopped)
		require.Equal(t, stop, c.StopText)
	}
}

func TestGenerationStopsAtTheModelsEndTokensUnlessToldOtherwise(t *testing.T) {
	cfg := roomy()
	cfg.EndTokens = []int{3}
	m, request := withLargeWeights(t, cfg, ops.Device{}), requestsOf(5)[0]
	sample := func(stop []int) nn.Completion {
		g := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 99, Temperature: 2, Stop: stop})
		return generate(t, g, request)[0]
	}
	endless := sample([]int{}).Tokens
	require.Len(t, endless, 99)
	require.Equal(t, endless[:slices.Index(endless, 3)+1], sample(nil).Tokens)
}

func TestCandidatesAreDrawnAtTheirShareAndScoredAsTheOpsDo(t *testing.T) {
	const draws = 600
	candidates := []int{7, 2, 5}
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		m := withLargeWeights(t, tiny, env.Device)
		request := nn.Request{Prompt: []int{4, 2}, Candidates: candidates}
		for seed := range int64(draws) {
			request.Seeds = append(request.Seeds, seed)
		}
		completions := generate(t, newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 1, Temperature: 1}), request)
		var want []float64
		for _, id := range candidates {
			want = append(want, plainOf(t, m).logProbs([]int{4, 2, id})[1])
		}
		logSoftmax(want)
		logProbTolerance, _ := tolerance(env)
		for k, id := range candidates {
			isOther := func(c nn.Completion) bool { return c.Tokens[0] != id }
			drawn := slices.DeleteFunc(slices.Clone(completions), isOther)
			expected := draws * math.Exp(want[k])
			assert.InDelta(t, expected, len(drawn), 4*math.Sqrt(expected)+1)
			assert.InDelta(t, want[k], drawn[0].LogProbs[0], logProbTolerance)

			g := env.Graph(t)
			lists := g.Ints("candidates", slices.Repeat(append(slices.Clone(candidates), -1), 2), 2, 4)
			hidden := g.Must(m.Hidden(g.Ints("ids", request.Prompt)))
			scored := g.Must(ops.LinearLogProbNoGrad(m.Head(g.ExprGraph), hidden,
				g.Ints("targets", []int{id, id}), g.Options(ops.WithCandidates(lists))...))
			g.Run()
			assert.Equal(t, g.Values(scored)[1:], drawn[0].LogProbs)
		}
	})
}

// episode adds turns of some drawn and some given tokens to a prompt, and returns the whole text.
func episode(t testing.TB, g *nn.Generator, text []int, turns, drawn, given int) []int {
	var paused *nn.Paused
	for turn := range int64(turns) {
		request := nn.Request{Prompt: text, Seeds: []int64{turn}, MaxTokens: drawn, Pause: true, Resume: paused}
		c := generate(t, g, request)[0]
		text = slices.Concat(text, c.Tokens, make([]int, given))
		paused = c.Paused
	}
	paused.Release()
	return text
}

func TestAnEpisodeEncodesEachTokenOnce(t *testing.T) {
	d, env := testenv.Limit(1 << 30)
	g := newGenerator(t, withLargeWeights(t, roomy(), env.Device), nn.GeneratorConfig{MaxTokens: 1, Temperature: 1})
	text := episode(t, g, []int{1, 2, 3}, 40, 5, 3)
	require.Equal(t, tiny.Layers*(len(text)-3-1), d.Encoded())
}

// A state of fixed size cannot go back, so a step that ran ahead of a stop token would spoil it.
func TestAHybridsEpisodeEncodesEachTokenOnce(t *testing.T) {
	d, env := testenv.Limit(1 << 30)
	cfg := nn.GeneratorConfig{MaxTokens: 1, Temperature: 1, Stop: []int{1, 2, 3, 4}}
	text := episode(t, newGenerator(t, hybrid(t, env.Device), cfg), []int{1, 2, 3}, 20, 10, 3)
	require.InDelta(t, len(text)-3, d.Encoded(), 1)
}

func TestAPausedPlaceServesAsFarAsItAgreesWithThePromptAndTheWeights(t *testing.T) {
	d, env := testenv.Limit(1 << 30)
	m, cfg := withLargeWeights(t, roomy(), env.Device), nn.GeneratorConfig{MaxTokens: 1, Temperature: 1}
	g, first := newGenerator(t, m, cfg), requestsOf(70)[0]
	first.Pause = true
	encodedFor := func(paused *nn.Paused, prompt []int) int {
		request := nn.Request{Prompt: prompt, Seeds: []int64{1}}
		want := generate(t, newGenerator(t, m, cfg), request)
		before := d.Encoded()
		request.Resume = paused
		require.Equal(t, want, generate(t, g, request))
		return (d.Encoded() - before) / tiny.Layers
	}
	longer := slices.Concat(first.Prompt, []int{1, 2})
	paused := generate(t, g, first)[0].Paused
	assert.Equal(t, 2, encodedFor(paused, longer))
	assert.Equal(t, 72, encodedFor(paused, longer), "it is used up")

	edited := slices.Clone(longer)
	edited[40] = (edited[40] + 1) % tiny.Vocab
	assert.Equal(t, 72-32, encodedFor(generate(t, g, first)[0].Paused, edited))
	assert.Equal(t, 70-64, encodedFor(generate(t, g, first)[0].Paused, first.Prompt))
	foreign := generate(t, newGenerator(t, m, cfg), first)[0].Paused
	assert.Equal(t, 72, encodedFor(foreign, longer))

	paused = generate(t, g, first)[0].Paused
	scaleWeight(t, m, "model.layers.0.self_attn.k_proj.weight", 2)
	assert.Equal(t, 72, encodedFor(paused, longer))
}

func TestAPausedPlaceDoesNotOutlastTheStepOfAGorgoniaSolver(t *testing.T) {
	for _, pausesAfterTheRun := range []bool{false, true} {
		m, cfg := withLargeWeights(t, roomy(), ops.Device{}), nn.GeneratorConfig{MaxTokens: 4, Temperature: 1}
		g, request := newGenerator(t, m, cfg), requestsOf(40)[0]
		request.Pause = true
		first := generate(t, g, request)[0]

		training := newTrainingGraph(t, m, randomTexts(1, 2, 9, tiny.Vocab))
		training.Run()
		if pausesAfterTheRun {
			first = generate(t, g, request)[0]
		}
		require.NoError(t, gorgonia.NewAdamSolver().Step(gorgonia.NodesToValueGrads(m.Parameters(training.ExprGraph))))

		next := nn.Request{Prompt: slices.Concat(request.Prompt, first.Tokens), Seeds: []int64{1}}
		want := generate(t, newGenerator(t, m, cfg), next)
		next.Resume = first.Paused
		require.Equal(t, want, generate(t, g, next), "pausing after the graph's run: %v", pausesAfterTheRun)
	}
}

func scaleWeight(t testing.TB, m *nn.Model, name string, factor float32) {
	w, err := m.Weight(name)
	require.NoError(t, err)
	for i := range w.Float32s() {
		w.Float32s()[i] *= factor
	}
	assert.NoError(t, m.SetWeight(name, w))
}

func TestChangingTheModelWaitsForGeneration(t *testing.T) {
	m := withLargeWeights(t, roomy(), ops.Device{})
	g, request := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 200, Temperature: 1}), requestsOf(5)[0]
	before := generate(t, g, request)
	var changing sync.WaitGroup
	watched := request
	start := sync.OnceFunc(func() {
		changing.Go(func() { scaleWeight(t, m, "model.norm.weight", -1) })
	})
	watched.OnToken = func(int, int) { start() }
	require.Equal(t, before, generate(t, g, watched))
	changing.Wait()
	require.NotEqual(t, before, generate(t, g, request))
}

func TestACallThatFailsEndsAloneAndFreesItsPages(t *testing.T) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		m := withLargeWeights(t, roomy(), env.Device)
		// One completion at its longest fills the cache, so a page that is lost would show.
		g := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 60, Temperature: 1, CacheTokens: 64})
		good := requestsOf(5)[0]
		want := generate(t, g, good)
		bad := nn.Request{Prompt: make([]int, 20), Seeds: []int64{1, 2}, MaxTokens: 5, Pause: true}
		bad.OnToken = func(int, int) { panic("a mistake") }
		var running sync.WaitGroup
		for range 3 {
			running.Go(func() {
				_, err := g.Generate([]nn.Request{bad})
				assert.ErrorContains(t, err, "has panicked: a mistake")
			})
		}
		require.Equal(t, want, generate(t, g, good))
		running.Wait()
		require.Equal(t, want, generate(t, g, good))
	})
}

func TestScoreGivesTheBitsOfAGraph(t *testing.T) {
	texts := randomTexts(5, 80, 30, tiny.Vocab) // more than one batch
	requests := []nn.ScoreRequest{
		{Prompt: []int{1}},
		{Prompt: []int{1}, Choices: [][]int{{2}, {}, {3, 4}}},
		{Prompt: texts[0][:10], Choices: texts},
		{Prompt: texts[1]},
	}
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		m := withLargeWeights(t, tiny, env.Device)
		var whole [][]int
		for _, text := range texts {
			whole = append(whole, slices.Concat(texts[0][:10], text))
		}
		want := [][]float64{nil, score(t, m, []int{1, 2}), nil, score(t, m, []int{1, 3, 4})}
		for logProbs := range slices.Chunk(score(t, m, whole...), 39) {
			want = append(want, logProbs[9:])
		}
		want = append(want, score(t, m, texts[1]))
		scores, err := m.Score(t.Context(), requests)
		require.NoError(t, err)
		require.Len(t, scores, len(want))
		for i, s := range scores {
			require.Equal(t, want[i], s.LogProbs, "score %d", i)
		}
		require.Equal(t, want[3][0]+want[3][1], scores[3].Sum)
	})
}

func TestScoreRefusesBadInput(t *testing.T) {
	m := withLargeWeights(t, tiny, ops.Device{})
	for want, bad := range map[string]nn.ScoreRequest{
		"request 0: its prompt has no tokens": {Choices: [][]int{{1}}},
		"choice 1: id 11":                     {Prompt: []int{1}, Choices: [][]int{{1}, {11}}},
		"a text of 42 tokens is too long":     {Prompt: make([]int, 40), Choices: [][]int{{1, 1}}},
	} {
		_, err := m.Score(t.Context(), []nn.ScoreRequest{bad})
		assert.ErrorContains(t, err, want)
	}
}
