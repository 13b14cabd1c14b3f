//go:build !windows

package reward

import (
	"context"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/tokenizer"
)

var chat = []tokenizer.Message{{Role: "user", Content: "Guess."}, {Role: "assistant", Content: "4"}}

func begin(t *testing.T, p *Program, id int64) rl.Episode {
	e, err := p.Episodes()(t.Context(), id, rl.Task{Fields: []byte(`{"secret": 7}`)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

func TestTheProtocolOfAnEnvironment(t *testing.T) {
	t.Chdir(t.TempDir())
	p := startScript(t, `ask() { read -r line; printf '%s\n' "$line" >>requests; echo "$1"; }
ask '{"episode": 5, "messages": [{"role": "tool", "content": "higher", "name": "guess"}]}'
ask '{"episode": 5, "reward": 0.5}'
ask '{"episode": 6, "reward": null}'`)
	first := begin(t, p, 5)

	response, err := first.Respond(t.Context(), rl.Turn{Messages: chat})
	require.NoError(t, err)
	require.Nil(t, response.Reward)
	require.JSONEq(t, `[{"role": "tool", "content": "higher", "name": "guess"}]`, string(encode(response.Messages)))

	response, err = first.Respond(t.Context(), rl.Turn{Messages: chat[1:], Truncated: true})
	require.NoError(t, err)
	require.Equal(t, rl.Response{Reward: new(0.5)}, response)

	response, err = begin(t, p, 6).Respond(t.Context(), rl.Turn{Messages: chat[1:]})
	require.NoError(t, err)
	require.Zero(t, response)

	requests, err := os.ReadFile("requests")
	require.NoError(t, err)
	const user, assistant = `{"role":"user","content":"Guess."}`, `{"role":"assistant","content":"4"}`
	require.Equal(t, `{"episode":5,"messages":[`+user+`,`+assistant+`],"task":{"secret":7}}
{"episode":5,"messages":[`+assistant+`],"task":{"secret":7},"truncated":true}
{"episode":6,"messages":[`+assistant+`],"task":{"secret":7}}
`, string(requests))
}

func TestEpisodesAreAnsweredInAnyOrder(t *testing.T) {
	p := startScript(t, swapsPairs)
	var episodes sync.WaitGroup
	for i := range 8 {
		e := begin(t, p, 1<<60+int64(i))
		episodes.Go(func() {
			own := []tokenizer.Message{{Role: "assistant", Content: strconv.Itoa(i)}}
			response, err := e.Respond(t.Context(), rl.Turn{Messages: own})
			assert.NoError(t, err)
			assert.Equal(t, own, response.Messages) // the program echoes the request
		})
	}
	episodes.Wait()
}

func TestACancelledEpisodeEndsAlone(t *testing.T) {
	p := startScript(t, `read -r a; read -r b; echo '{"reward": 1}'; echo '{"reward": 2}'`)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := begin(t, p, 1).Respond(ctx, rl.Turn{Messages: chat})
	require.ErrorIs(t, err, context.Canceled)

	response, err := begin(t, p, 2).Respond(t.Context(), rl.Turn{Messages: chat})
	require.NoError(t, err)
	require.Equal(t, 2.0, *response.Reward)
}

func TestFailuresOfAnEnvironmentAreNamed(t *testing.T) {
	for body, want := range map[string]string{
		`exit 3`:                                  "it exited without an answer (exit status 3)",
		`echo '{"episode": 9, "reward": 1}'`:      "the episode 9, which is unknown",
		`echo '{"episode": 1, "messages": []}'`:   `want "messages" to append, or a "reward"`,
		`echo '{"episode": 1, "reward": "1"}'`:    "want a number or null",
		`echo '{"messages": [{"content": "a"}]}'`: `"role"`,
	} {
		_, err := begin(t, startScript(t, "read -r l; "+body), 1).Respond(t.Context(), rl.Turn{Messages: chat})
		require.ErrorContains(t, err, `the program "judge": `)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), secret)
	}

	_, err := begin(t, startScript(t, "cat"), 1).Respond(t.Context(), rl.Turn{Messages: chat, Truncated: true})
	assert.ErrorContains(t, err, `truncated, so want a "reward"`)

	hangs := start(t, script(t, "sleep 600"), 50*time.Millisecond)
	_, err = begin(t, hangs, 1).Respond(t.Context(), rl.Turn{Messages: chat})
	assert.ErrorContains(t, err, "no answer within 50ms")
}
