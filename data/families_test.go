package data_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/train"
)

// family is what testdata/families.py records of one template.
type family struct {
	Ends  []int
	Cases []familyCase
}

type familyCase struct {
	Name  string
	Row   json.RawMessage
	Turns []familyTurn
	Whole bool // the whole chat holds every turn as it is generated
	Loses bool // the template leaves out a tool call or its result
}

type familyTurn struct {
	Message      int
	Context, IDs []int
	Generable    bool // it follows the generation prompt
}

func TestTemplatesOfEveryFamily(t *testing.T) {
	root := os.Getenv("LOGITLESS_FAMILIES")
	if root == "" {
		t.Skip("LOGITLESS_FAMILIES is not set; .ci/steps/tokenizers runs this test")
	}
	files, err := filepath.Glob(filepath.Join(root, "*", "expected.json"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		var want family
		require.NoError(t, json.Unmarshal(content, &want))
		tok, err := tokenizer.Load(filepath.Dir(file))
		require.NoError(t, err)
		assert.Subset(t, tok.EndTokens(), want.Ends, file)
		for _, c := range want.Cases {
			t.Run(filepath.Base(filepath.Dir(file))+"/"+c.Name, func(t *testing.T) { c.check(t, tok, want.Ends) })
		}
	}
}

func (c familyCase) check(t *testing.T, tok *tokenizer.Tokenizer, ends []int) {
	examples, err := data.Encoder{Tokenizer: tok, Warn: func(string) {}}.Examples(data.Objects("chat", c.Row))
	if c.Loses {
		require.ErrorContains(t, err, "leaves out")
		return
	}
	require.NoError(t, err)
	sequences, err := examples.Item(0)
	require.NoError(t, err)
	assert.Equal(t, c.Whole, len(sequences) == 1)
	turns := turnsOf(sequences)
	require.Len(t, turns, len(c.Turns))
	for i, want := range c.Turns {
		got := turns[i]
		if last := len(got.IDs) - 1; i < len(turns)-1 && slices.Contains(ends, got.IDs[last]) {
			got.IDs[last] = want.IDs[len(want.IDs)-1] // a chat's last turn may end in another way
		}
		require.Equal(t, want.Context, got.Context, tok.Decode(got.Context))
		require.Equal(t, want.IDs, got.IDs, tok.Decode(got.IDs))
		if want.Generable {
			c.checkReply(t, tok, want)
		}
	}
}

func turnsOf(sequences []train.Example) (turns []familyTurn) {
	for _, s := range sequences {
		for i, id := range s.IDs {
			if s.Mask[i] && !s.Mask[i-1] {
				turns = append(turns, familyTurn{Context: s.IDs[:i]})
			}
			if s.Mask[i] {
				turns[len(turns)-1].IDs = append(turns[len(turns)-1].IDs, id)
			}
		}
	}
	return turns
}

// checkReply requires that the tokens of a turn parse to what the template wrote of its message.
func (c familyCase) checkReply(t *testing.T, tok *tokenizer.Tokenizer, turn familyTurn) {
	var row struct {
		Messages []tokenizer.Message
		Tools    []json.RawMessage
	}
	require.NoError(t, json.Unmarshal(c.Row, &row))
	want, text := row.Messages[turn.Message], tok.Decode(turn.IDs)
	got := tok.ParseReply(turn.Context, turn.IDs, tokenizer.ChatOptions{Tools: row.Tools})
	if want.Reasoning() != "" && strings.Contains(text, want.Reasoning()) {
		assert.Equal(t, want.Reasoning(), got.Reasoning(), text)
	}
	_, content, thinks := strings.Cut(want.Content, "</think>")
	if thinks && strings.Count(text, "</think>") < 2 { // some templates put an empty block before it
		want.Content = content
	}
	if want.Content != "" && strings.Contains(text, strings.TrimSpace(want.Content)) {
		assert.Equal(t, strings.TrimSpace(want.Content), got.Content, text)
	}
	require.Len(t, got.ToolCalls(), len(want.ToolCalls()), text)
	for i, call := range want.ToolCalls() {
		assert.Equal(t, call.Name, got.ToolCalls()[i].Name)
		assert.JSONEq(t, string(call.Arguments), string(got.ToolCalls()[i].Arguments))
	}
}
