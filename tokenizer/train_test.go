package tokenizer_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/tokenizer"
)

func documents(texts ...string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, text := range texts {
			if !yield(text, nil) {
				return
			}
		}
	}
}

// unlearnt counts the bytes, the end of a text and the tokens of chats.
const unlearnt = 256 + 1 + tokenizer.ChatTokens

func train(t testing.TB, c tokenizer.TrainConfig, texts ...string) *tokenizer.Tokenizer {
	tok, err := tokenizer.Train(t.Context(), documents(texts...), c)
	require.NoError(t, err)
	return tok
}

func ExampleTrain() {
	texts := documents("the cat sat on the mat", "the rat sat on the cat")
	tok, err := tokenizer.Train(context.Background(), texts, tokenizer.TrainConfig{Size: 274})
	if err != nil {
		log.Fatal(err)
	}
	ids, err := tok.Encode("the cat sat")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(ids), "tokens")
	// Output: 3 tokens
}

func TestATrainedTokenizerChatsAndEncodesAnyText(t *testing.T) {
	tok := train(t, tokenizer.TrainConfig{Size: 600}, readFile(t, "testdata/corpus.txt"))
	assert.Equal(t, 600, tok.Size())
	assert.True(t, tok.HasChatTemplate())
	assert.Len(t, encode(t, tok, "2048"), 4)

	const unseen = "ᚠᚢ\x00 🦙\r\n  <|endoftext|>"
	assert.Equal(t, unseen, tok.Decode(encode(t, tok, unseen)))
}

func TestTrainingGivesTheSameFilesOnAnyNumberOfCores(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for text.Len() < 800_000 {
		fmt.Fprintf(&text, " %c%c%s", 'a'+rng.IntN(26), 'а'+rng.IntN(30), strings.Repeat("x", rng.IntN(40)))
	}
	c := tokenizer.TrainConfig{Size: 1000}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	want := train(t, c, text.String()).Files()
	runtime.GOMAXPROCS(4)
	assert.Equal(t, want, train(t, c, text.String()).Files())

	// No word is cut in two where a long document is.
	var words []string
	for word := range strings.FieldsSeq(text.String()) {
		words = append(words, " "+word)
	}
	assert.Equal(t, want, train(t, c, words...).Files())
}

func TestAddedTokensAndEndlessWordsAreNotLearnt(t *testing.T) {
	c := tokenizer.TrainConfig{Size: unlearnt + 1, Pattern: `\S++`}
	tok := train(t, c, strings.Repeat("<think><|endoftext|>", 9)+"ab")
	assert.Len(t, encode(t, tok, "ab"), 1)

	c.Size = 1000
	_, err := tokenizer.Train(t.Context(), documents(strings.Repeat("a", 1<<20)), c)
	assert.ErrorContains(t, err, fmt.Sprint("at most ", unlearnt+8)) // 2⁸ bytes
}

func TestTrainingRefusesBadInput(t *testing.T) {
	usual := tokenizer.TrainConfig{Size: 300}
	failing := func(yield func(string, error) bool) { yield("", errors.New("disk on fire")) }
	for want, c := range map[string]struct {
		documents iter.Seq2[string, error]
		config    tokenizer.TrainConfig
	}{
		"the size is 300, but the text supports at most 265 tokens": {documents("abc", "ab"), usual},

		"the size is 0, want at least 263": {documents("abc"), tokenizer.TrainConfig{}},
		"pattern is not supported":         {documents("abc"), tokenizer.TrainConfig{Size: 263, Pattern: "("}},
		"no text":                          {documents("", "<|endoftext|>"), usual},
		"document 2: ":                     {documents("abc", "\xff"), usual},
		"disk on fire":                     {failing, usual},
	} {
		_, err := tokenizer.Train(t.Context(), c.documents, c.config)
		assert.ErrorContains(t, err, want)
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	endless := func(yield func(string, error) bool) {
		for yield(strings.Repeat("a ", 1000), nil) {
		}
	}
	_, err := tokenizer.Train(ctx, endless, usual)
	assert.ErrorIs(t, err, context.Canceled)
}

// trainingJob is what testdata/trained.py asks for.
type trainingJob struct {
	Training, HeldOut []string
	Configs           map[string]tokenizer.TrainConfig
}

func readTrainingJob(t testing.TB) (dir string, job trainingJob) {
	dir = os.Getenv("LOGITLESS_TRAINING")
	if dir == "" {
		t.Skip("LOGITLESS_TRAINING is not set; .ci/steps/trained-tokenizers runs this")
	}
	readJSON(t, filepath.Join(dir, "job.json"), &job)
	require.NotEmpty(t, job.Configs)
	return dir, job
}

func TestTrainForTheTokenizersLibrary(t *testing.T) {
	dir, job := readTrainingJob(t)
	for name, c := range job.Configs {
		tok := train(t, c, job.Training...)
		require.Equal(t, c.Size, tok.Size())
		require.NoError(t, tok.Save(filepath.Join(dir, name)))
		var ids [][]int
		for _, text := range job.HeldOut {
			ids = append(ids, encode(t, tok, text))
		}
		data, err := json.Marshal(ids)
		require.NoError(t, err)
		writeFile(t, filepath.Join(dir, name, "ids.json"), string(data))
	}
}

// BenchmarkTrain does the work whose time testdata/trained.py prints for the tokenizers library.
func BenchmarkTrain(b *testing.B) {
	_, job := readTrainingJob(b)
	for name, c := range job.Configs {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				train(b, c, job.Training...)
			}
		})
	}
}
