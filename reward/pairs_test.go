package reward

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var mathVerify = flag.String("math-verify", "", "the file that testdata/verify.py has written")

type pair struct {
	Completion, Answer string
	Right              bool
}

func readPairs(t testing.TB, path string) (pairs []pair) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range bytes.Lines(data) {
		var p pair
		require.NoError(t, json.Unmarshal(line, &p))
		pairs = append(pairs, p)
	}
	require.NotEmpty(t, pairs)
	return pairs
}

// The pairs are model-written and model-labelled.
func TestSameAnswerAgreesWithTheLabels(t *testing.T) {
	for _, p := range readPairs(t, "testdata/pairs.jsonl") {
		assert.Equal(t, p.Right, SameAnswer(p.Completion, p.Answer), "%#q for %#q", p.Completion, p.Answer)
	}
}

// These pairs were written after the checker, to be hard for it, and it has not been taught their forms.
// They measure how it does on others' answers, so add new forms to the other tests and not by these.
func TestSameAnswerOnUnseenPairs(t *testing.T) {
	right, paid := 0, 0
	for _, p := range readPairs(t, "testdata/unseen.jsonl") {
		same := SameAnswer(p.Completion, p.Answer)
		assert.False(t, same && !p.Right, "%#q for %#q", p.Completion, p.Answer)
		if p.Right {
			right++
		}
		if same {
			paid++
		}
	}
	t.Logf("it pays for %d of %d right answers", paid, right)
	assert.GreaterOrEqual(t, paid, 83)
}

func TestSameAnswerAgreesWithMathVerify(t *testing.T) {
	if *mathVerify == "" {
		t.Skip(".ci/steps/math-verify runs this")
	}
	pairs := readPairs(t, *mathVerify)
	agreed := 0
	for _, p := range pairs {
		if SameAnswer(p.Completion, p.Answer) == p.Right {
			agreed++
		} else {
			t.Logf("math-verify says %v: %q for %q", p.Right, p.Completion, p.Answer)
		}
	}
	t.Logf("they agree on %d of %d", agreed, len(pairs))
	require.GreaterOrEqual(t, len(pairs), 500)
	require.GreaterOrEqual(t, 100*agreed, 95*len(pairs))
}
