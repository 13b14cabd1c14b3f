package rl_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/test/disttest"
	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/tokenizer/builtin"
	"github.com/logitless/logitless/train"
)

var chatTokenizer = sync.OnceValue(func() *tokenizer.Tokenizer { return must(must(builtin.Named("bytes")).WithChat()) })

// world starts episodes that answer by a function, and keeps what each has been told.
type world struct {
	respond func(ctx context.Context, task rl.Task, turns []rl.Turn) (rl.Response, error)

	mu       sync.Mutex
	episodes map[int64]*recorded
}

type recorded struct {
	world  *world
	task   rl.Task
	turns  []rl.Turn
	closed atomic.Int32
}

func (w *world) start(_ context.Context, id int64, task rl.Task) (rl.Episode, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.episodes == nil {
		w.episodes = map[int64]*recorded{}
	}
	if w.episodes[id] != nil {
		return nil, fmt.Errorf("the id %d is taken", id)
	}
	w.episodes[id] = &recorded{world: w, task: task}
	return w.episodes[id], nil
}

func (r *recorded) Respond(ctx context.Context, turn rl.Turn) (rl.Response, error) {
	r.turns = append(r.turns, turn)
	return r.world.respond(ctx, r.task, r.turns)
}

func (r *recorded) Close() error {
	r.closed.Add(1)
	return nil
}

func (w *world) requireClosed(t *testing.T) {
	require.NotEmpty(t, w.episodes)
	for id, e := range w.episodes {
		require.EqualValues(t, 1, e.closed.Load(), "episode %d", id)
	}
}

func say(role, text string) []tokenizer.Message {
	return []tokenizer.Message{{Role: role, Content: text}}
}

// counting tells how many turns it has seen, pays for each, and goes on while they have an odd length.
func counting(_ context.Context, _ rl.Task, turns []rl.Turn) (rl.Response, error) {
	length := len(turns[len(turns)-1].Last().Content)
	response := rl.Response{Reward: new(float64(length))}
	if length%2 == 1 {
		response.Messages = say("user", fmt.Sprint(len(turns)))
	}
	return response, nil
}

// chatConfig has turns of a few tokens, since a third of all stop one.
func chatConfig(w *world) rl.Config {
	cfg := config()
	cfg.Tokenizer, cfg.Episodes, cfg.MaxTurns = chatTokenizer(), w.start, 3
	for id := 1; id < 256; id += 3 {
		cfg.Sampling.Stop = append(cfg.Sampling.Stop, id)
	}
	return cfg
}

func chatTasks(n int) (tasks []rl.Task) {
	for id := range n {
		chat := &rl.Chat{Messages: say("user", fmt.Sprint(id))}
		chat.Options.Variables = map[string]any{"nested": map[string]int{"n": id}}
		prompt := must(chatTokenizer().EncodeChat(chat.Messages, chat.Options))
		tasks = append(tasks, rl.Task{ID: id, Chat: chat, Prompt: prompt})
	}
	return tasks
}

func TestAnEpisodeIsWhatItsEnvironmentSawAndTrainsAtARatioOfOne(t *testing.T) {
	tok, endings := chatTokenizer(), map[string]int{}
	for _, context := range []int{200, 50} {
		w := &world{respond: counting}
		trainer := newTrainer(t, chatModel(tok, context), chatConfig(w))
		groups, err := trainer.Rollout(t.Context(), chatTasks(20))
		require.NoError(t, err)
		w.requireClosed(t)
		require.Len(t, w.episodes, 80)
		var told, kept []string
		for _, e := range w.episodes {
			last := e.turns[len(e.turns)-1]
			var reward int
			for _, turn := range e.turns {
				reward += len(turn.Last().Content)
			}
			told = append(told, fmt.Sprint(last.Messages, last.Truncated, reward))
			endings[fmt.Sprint(len(e.turns), " calls ", len(last.Messages)/2, " turns ", last.Truncated)]++
		}
		for _, s := range slices.Concat(groups...) {
			kept = append(kept, fmt.Sprint(slices.Concat(s.Task.Chat.Messages, s.Messages), s.Truncated, s.Reward))
			require.Len(t, s.Turns(), (len(s.Messages)+1)/2)
			require.NotContains(t, s.Text, "assistant")
			var given []int
			for i, own := range s.Mask {
				if !own {
					given = append(given, s.Tokens[i])
				}
			}
			want := ""
			for turn := 1; turn < len(s.Turns()); turn++ {
				want += fmt.Sprintf("<|im_end|>\n<|im_start|>user\n%d<|im_end|>\n<|im_start|>assistant\n", turn)
			}
			require.Equal(t, want, tok.Decode(given))
		}
		require.ElementsMatch(t, told, kept)
		metrics, err := trainer.Update(groups)
		require.NoError(t, err)
		require.Zero(t, metrics["drift"])
		require.Positive(t, metrics["gradient_norm"])
	}
	// Ended by itself, and cut off by MaxTokens, by MaxTurns and by the context.
	for _, ending := range []string{
		"2 calls 2 turns false", "1 calls 1 turns true", "4 calls 3 turns true", "3 calls 2 turns true",
	} {
		assert.Positive(t, endings[ending], "%s, in %v", ending, endings)
	}
}

func TestAnEnvironmentGetsParsedToolCallsAndRewardsGetTheModelsWords(t *testing.T) {
	tok := chatTokenizer()
	call := tokenizer.Message{Role: "assistant", Extra: map[string]json.RawMessage{
		"tool_calls": json.RawMessage(`[{"function": {"name": "f", "arguments": {"x": 1}}}]`),
	}}
	chat := slices.Concat(say("user", "0"), []tokenizer.Message{call}, say("tool", "secret"), say("assistant", "done"))
	taught := must(tok.EncodeTurns(chat, tokenizer.ChatOptions{}))[0]
	sizes := nn.Config{Vocab: tok.Size(), Hidden: 32, FeedForward: 32, Layers: 1, Heads: 2, Context: 200}
	model := must(nn.New(sizes, ops.Device{}, 1))
	fit := train.Config{Optimizer: nn.DefaultAdamW(1e-2)}
	examples := train.Examples{{IDs: taught.IDs, Mask: taught.Mask}}
	_, _, err := train.Fit(t.Context(), model, examples, fit, train.Schedule{Steps: 200})
	require.NoError(t, err)

	w := &world{respond: func(_ context.Context, _ rl.Task, turns []rl.Turn) (response rl.Response, _ error) {
		if calls := turns[len(turns)-1].Last().ToolCalls(); len(calls) > 0 {
			assert.Equal(t, "f", calls[0].Name)
			assert.JSONEq(t, `{"x": 1}`, string(calls[0].Arguments))
			response.Messages = say("tool", "secret")
		}
		return response, nil
	}}
	cfg := rl.Default()
	cfg.Tokenizer, cfg.Episodes = tok, w.start
	attempts, err := rl.Try(t.Context(), model, cfg, chatTasks(1), 0, constant("one", 1))
	require.NoError(t, err)
	s := attempts.Greedy[0]
	require.Equal(t, strings.TrimSpace(tok.Decode(taught.IDs)), tok.Decode(slices.Concat(s.Task.Prompt, s.Tokens)))
	require.Equal(t, chat[2:], s.Messages[1:])
	require.True(t, strings.HasSuffix(s.Text, "\ndone") && !strings.Contains(s.Text, "secret"), s.Text)
	require.True(t, math.IsNaN(s.EnvironmentReward))
	require.Equal(t, 1.0, s.Reward)
}

func TestASlowEnvironmentHoldsUpNoOther(t *testing.T) {
	var calls, closed atomic.Int32
	w := new(world)
	w.respond = func(ctx context.Context, _ rl.Task, turns []rl.Turn) (rl.Response, error) {
		// The very first call returns only once every other episode has played all its turns.
		for waits := calls.Add(1) == 1; waits && closed.Load() < 11 && ctx.Err() == nil; {
			time.Sleep(time.Millisecond)
		}
		if turns[len(turns)-1].Truncated {
			closed.Add(1)
		}
		return rl.Response{Messages: say("user", "more")}, ctx.Err()
	}
	cfg := chatConfig(w)
	cfg.Timeout = time.Minute
	_, err := newTrainer(t, chatModel(chatTokenizer(), 200), cfg).Rollout(t.Context(), chatTasks(3))
	require.NoError(t, err)
	w.requireClosed(t)
}

func TestAFailedEpisodeStopsTheStepAndAllAreClosed(t *testing.T) {
	for want, failure := range map[string]struct {
		before   func(context.Context)
		response rl.Response
		err      error
	}{
		"no sandbox":              {err: errors.New("no sandbox")},
		"panic: oh":               {before: func(context.Context) { panic("oh") }},
		"no answer within 1s":     {before: func(ctx context.Context) { <-ctx.Done() }, err: context.Canceled},
		"it gave the reward +Inf": {response: rl.Response{Reward: new(math.Inf(1))}},
		"its messages: ":          {response: rl.Response{Messages: say("", "")}},
	} {
		w := &world{respond: func(ctx context.Context, task rl.Task, turns []rl.Turn) (rl.Response, error) {
			if task.ID != 2 {
				return counting(ctx, task, turns)
			}
			if failure.before != nil {
				failure.before(ctx)
			}
			return failure.response, failure.err
		}}
		cfg, model := chatConfig(w), chatModel(chatTokenizer(), 200)
		if strings.HasPrefix(want, "no answer") {
			cfg.Timeout = time.Second
		}
		before := runtest.Weights(t, model)
		_, err := newTrainer(t, model, cfg).Step(t.Context(), chatTasks(4))
		require.ErrorContains(t, err, "the environment, in turn 1 of the task with ID 2: "+want)
		require.Equal(t, before, runtest.Weights(t, model))
		w.requireClosed(t)
	}
}

func TestEpisodesNeedAChat(t *testing.T) {
	cfg, model := chatConfig(new(world)), chatModel(chatTokenizer(), 200)
	_, err := newTrainer(t, model, cfg).Step(t.Context(), someTasks(1))
	require.ErrorContains(t, err, "the task with ID 100 has no Chat")
	cfg.Tokenizer = nil
	require.ErrorContains(t, second(rl.New(model, cfg)), "Config.Episodes needs a Config.Tokenizer")
}

func TestEpisodesWithStateResumeExactlyAndOnAnyRanks(t *testing.T) {
	run := func(lag int, ranks dist.Group, s rl.Schedule) outcome {
		w := &world{respond: counting}
		model := chatModel(chatTokenizer(), 200)
		cfg := chatConfig(w)
		cfg.Lag, cfg.Ranks = lag, ranks
		_, _, err := newTrainer(t, model, cfg).Run(t.Context(), rl.Experiment{Tasks: chatTasks(9), Prompts: 3}, s)
		assert.NoError(t, err)
		w.requireClosed(t)
		return outcome{weights: runtest.Weights(t, model)}
	}
	for _, lag := range []int{0, 3} {
		want, dir := run(lag, nil, rl.Schedule{Steps: 5}), t.TempDir()
		var got outcome
		for steps := 1; steps <= 5; steps++ {
			got = run(lag, nil, rl.Schedule{Steps: steps, Dir: dir, Resume: true})
		}
		require.Equal(t, want, got, "with a lag of %d", lag)

		shared := make([]outcome, 2)
		disttest.OnGoroutines(2, func(g dist.Group) { shared[g.Rank()] = run(lag, g, rl.Schedule{Steps: 5}) })
		want.require(t, shared[1])
	}
}

func TestAnEpisodeStartsOverIfItsEnvironmentAnswersOtherwiseAfterAResume(t *testing.T) {
	dir := t.TempDir()
	var seen []rl.Sample
	for steps, word := range []string{"old", "new", "new", "new"} {
		w := &world{respond: func(context.Context, rl.Task, []rl.Turn) (rl.Response, error) {
			return rl.Response{Messages: say("user", word), Reward: new(1.0)}, nil
		}}
		cfg := chatConfig(w)
		cfg.Lag = 3
		e := rl.Experiment{Tasks: chatTasks(9), Prompts: 3, Rewards: []rl.Reward{spy(&seen)}}
		trainer := newTrainer(t, chatModel(chatTokenizer(), 200), cfg)
		_, _, err := trainer.Run(t.Context(), e, rl.Schedule{Steps: 1 + steps, Dir: dir, Resume: true})
		require.NoError(t, err)
		w.requireClosed(t)
	}
	for _, s := range seen {
		if len(s.Messages) == 5 {
			require.Equal(t, s.Messages[1], s.Messages[3], "one environment has played all of it")
		}
	}
}

func TestATaskWithoutAChatIsRefusedBeforeAnyWork(t *testing.T) {
	w := &world{respond: counting}
	cfg := chatConfig(w)
	cfg.Lag = 1
	trainer := newTrainer(t, chatModel(chatTokenizer(), 200), cfg)
	e := rl.Experiment{Tasks: append(chatTasks(50), someTasks(1)...), Prompts: 1}
	_, _, err := trainer.Run(t.Context(), e, rl.Schedule{Steps: 1})
	require.ErrorContains(t, err, "the task with ID 100 has no Chat")
	require.Empty(t, w.episodes)

	require.ErrorContains(t, second(trainer.Step(t.Context(), someTasks(1))), "has no Chat")
	require.NoError(t, second(trainer.Step(t.Context(), chatTasks(1))), "the refused task is not left under way")
	require.NoError(t, trainer.Close())
}

func TestAStopTextMayBeASpecialToken(t *testing.T) {
	const name = "<|im_start|>"
	tok, cfg := chatTokenizer(), config()
	cfg.Tokenizer = tok
	cfg.Sampling.StopTexts = []string{name}
	special := must(tok.Encode(name, tokenizer.Bare))
	task := rl.Task{Prompt: []int{1}, Candidates: special, MaxTokens: 4}
	attempts, err := rl.Try(t.Context(), chatModel(tok, 50), cfg, []rl.Task{task}, 0, constant("one", 1))
	require.NoError(t, err)
	require.Equal(t, special, attempts.Greedy[0].Tokens)
}
