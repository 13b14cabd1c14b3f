package toy_test

import (
	"encoding/json"
	"fmt"
	"log"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/data/toy"
	"github.com/logitless/logitless/tokenizer"
)

func ExampleMiddleWord() {
	answers, err := data.Map(toy.MiddleWord(true).HeldOut, func(r data.Row) (string, error) { return r.Text("answer") })
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(answers), "held-out tasks")
	// Output: 100 held-out tasks
}

// questions returns the last message of each chat, with its answer.
func questions(t *testing.T, rows data.Rows) map[string]string {
	answers := map[string]string{}
	for r, err := range rows {
		require.NoError(t, err)
		var task struct {
			Messages []tokenizer.Message
			Answer   string
		}
		require.NoError(t, json.Unmarshal(r.JSON(), &task))
		answers[task.Messages[len(task.Messages)-1].Content] = task.Answer
	}
	return answers
}

func TestHeldOutMiddleWordsAreUnseen(t *testing.T) {
	set, seen := toy.MiddleWord(true), map[string]bool{}
	for question, answer := range questions(t, set.Train) {
		require.Equal(t, strings.Fields(question)[1], answer)
		for word := range strings.FieldsSeq(question) {
			seen[word] = true
		}
	}
	for question := range questions(t, set.HeldOut) {
		for word := range strings.FieldsSeq(question) {
			require.False(t, seen[word], word)
		}
	}
}

func TestWordProblemsHaveTheirAnswersAndNewNumbers(t *testing.T) {
	set, seen, number := toy.WordProblems(true), map[[3]int]bool{}, regexp.MustCompile(`\d+`)
	for _, rows := range []data.Rows{set.Train, set.HeldOut} {
		for question, answer := range questions(t, rows) {
			var n [3]int
			_, err := fmt.Sscan(strings.Join(number.FindAllString(question, -1), " "), &n[0], &n[1], &n[2])
			require.NoError(t, err)
			require.Equal(t, strconv.Itoa(n[0]+n[1]-n[2]), answer)
			require.False(t, seen[n], question)
			seen[n] = true
		}
	}
}
