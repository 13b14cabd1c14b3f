package reward

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/tokenizer"
)

func pays(t *testing.T, name string, s rl.Sample) bool {
	r, err := Builtin(name)
	require.NoError(t, err)
	scores, err := r.Score(t.Context(), []rl.Sample{s})
	require.NoError(t, err)
	require.Contains(t, []float64{0, 1}, scores[0])
	return scores[0] == 1
}

func sample(completion, answer string) rl.Sample {
	return rl.Sample{Text: completion, Task: rl.Task{Answer: answer}}
}

// verdicts are completions that a reward must and must not pay for.
type verdicts struct {
	answer       string
	right, wrong []string
}

func checkVerdicts(t *testing.T, name string, cases []verdicts) {
	t.Helper()
	for _, c := range cases {
		assert.NoError(t, Check(c.answer, rl.Reward{Name: name}))
		for _, completion := range c.right {
			assert.True(t, pays(t, name, sample(completion, c.answer)), "%s: %#q for %#q", name, completion, c.answer)
		}
		for _, completion := range c.wrong {
			assert.False(t, pays(t, name, sample(completion, c.answer)), "%s: %#q for %#q", name, completion, c.answer)
		}
	}
}

func TestExact(t *testing.T) {
	checkVerdicts(t, "exact", []verdicts{{"0.5", []string{" 0.5\n"}, []string{"0.50", "is 0.5", ""}}})
}

func TestNumber(t *testing.T) {
	checkVerdicts(t, "number", []verdicts{
		{"0.5", []string{" 0.5\n", "0.50", ".5", "+5e-1", "0.5."}, []string{"is 0.5", "0,5", "1/2", "", "0x.8p0"}},
		{"1,200", []string{"1200", "$1,200.00", "1200.", "1200 €"}, []string{"1.2", "12,00", "1,2000", "-1200"}},
		{"\u22123", []string{"-3", "-$3", "$-3", "\u22123.0"}, []string{"3", "--3", "-$-3"}},
		{"9007199254740993", []string{"9,007,199,254,740,993"}, []string{"9007199254740992"}},
		{"500", []string{"500"}, []string{"0,500", "5e999999999"}},
	})
}

func TestContains(t *testing.T) {
	checkVerdicts(t, "contains", []verdicts{
		{"2", []string{"2", "It is 2.", "125 or 2", "1,2,3", "2.0", "5-2", "2nd"},
			[]string{"125", "12", "25", "2.5", "0.2", "2,000", "-2", "\u22122", ""}},
		{"200", []string{"$200,"}, []string{"1,200", "200,000"}},
		{"2 cats", []string{"my 2 cats"}, []string{"my 12 cats"}},
		{"dog", []string{"two dogs"}, []string{"a cat"}},
	})
}

func TestEveryRewardReadsOnlyWhatFollowsTheReasoning(t *testing.T) {
	for _, name := range Names() {
		right := []string{
			"<think>\n\n</think>\n\n42", "<think>17?</think>42", "17?\n</think>\n42", "[THINK]17[/THINK]42",
			"<think>a</think>17<think>b</think>42",
		}
		wrong := []string{
			`<think>Maybe \boxed{42}.</think> The answer is 17.`, "<think>42", "<think>42</think>", "42</think>",
			"<think>a</think>42<think>", "<reasoning>42</reasoning>17",
		}
		checkVerdicts(t, name, []verdicts{{"42", right, wrong}, {"<think>not 17</think>\n42", right, wrong}})
	}
}

func TestABlockThatThePromptOpensMustBeClosed(t *testing.T) {
	for _, name := range Names() {
		for text, right := range map[string]bool{"42": false, "17?</think>42": true} {
			s := sample(text, "42")
			s.Task.InReasoning = true
			assert.Equal(t, right, pays(t, name, s), "%s of %q", name, text)
		}
	}
}

func TestABlockThatALaterTurnOpensMustBeClosed(t *testing.T) {
	thought := map[string]json.RawMessage{"reasoning_content": []byte(`"42"`)}
	for _, name := range Names() {
		s := sample("17?</think>\n42", "42")
		s.Task.InReasoning = true
		s.Messages = []tokenizer.Message{{Role: "assistant"}, {Role: "user"}, {Role: "assistant", Extra: thought}}
		assert.False(t, pays(t, name, s), name)
		s.Text += "</think>42"
		s.Messages[2].Content = "42"
		assert.True(t, pays(t, name, s), name)
	}
}

func TestAnEpisodeAnswersInItsLastTurn(t *testing.T) {
	episode := func(first, last string) rl.Sample {
		s := sample(first+"\n"+last, "42")
		s.Messages = []tokenizer.Message{
			{Role: "assistant", Content: first}, {Role: "user", Content: "Go on"}, {Role: "assistant", Content: last},
		}
		return s
	}
	for _, name := range Names() {
		assert.True(t, pays(t, name, episode(`Is it \boxed{17}?`, "42")), name)
		assert.False(t, pays(t, name, episode(`Is it \boxed{42}?`, "17")), name)
	}
}

func TestOnlyContainsPaysForATruncatedCompletion(t *testing.T) {
	for _, name := range Names() {
		s := sample("72", "72")
		assert.True(t, pays(t, name, s), name)
		s.Truncated = true
		assert.Equal(t, name == "contains", pays(t, name, s), name)
	}
}

func TestAnswersThatCannotBeScoredAreRefused(t *testing.T) {
	for _, c := range []struct {
		name, cause string
		answers     []string
	}{
		{"number", "not a number", []string{"half", "", "1,2", "1.200,5", "NaN", "50%"}},
		{"contains", "empty", []string{" ", "<think>4</think>"}},
		{"exact", "not closed", []string{"<think>4"}},
		{"final-answer", "empty, or", []string{"", "so\n####", `\boxed{72`}},
	} {
		for _, answer := range c.answers {
			err := Check(answer, rl.Reward{Name: "own"}, rl.Reward{Name: c.name})
			assert.ErrorContains(t, err, "the reward "+c.name, answer)
			assert.ErrorContains(t, err, c.cause, answer)
		}
	}
}

func TestParse(t *testing.T) {
	others := []rl.Reward{{Name: "command", Weight: 1}, {Name: "judge", Weight: 2}}
	type weighted struct {
		name   string
		weight float64
	}
	for list, want := range map[string][]weighted{
		"":                                   {{"command", 1}, {"judge", 2}},
		"exact":                              {{"exact", 1}, {"command", 1}, {"judge", 2}},
		"command=0.5, number = -1 ,contains": {{"number", -1}, {"contains", 1}, {"command", 0.5}, {"judge", 2}},
	} {
		rewards, err := Parse(list, others...)
		require.NoError(t, err)
		var got []weighted
		for _, r := range rewards {
			got = append(got, weighted{r.Name, r.Weight})
		}
		assert.Equal(t, want, got, list)
	}
	assert.Equal(t, 1.0, others[0].Weight)

	for list, want := range map[string]string{
		"":              `unknown name ""`,
		"exact,command": `unknown name "command", want one of contains, exact, final-answer, number`,
		"exact=NaN":     `exact has the weight "NaN"`,
		"exact=":        "want a finite number",
		"exact,exact=2": "names exact twice",
	} {
		_, err := Parse(list)
		assert.ErrorContains(t, err, want)
	}
}
