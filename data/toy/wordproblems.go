package toy

import (
	"fmt"
	"strconv"

	"github.com/logitless/logitless/tokenizer"
)

// Each story takes a name, a, the things, b and c, and asks for a + b − c.
var (
	stories = []string{
		"%[1]s has %[2]d %[3]s. %[1]s buys %[4]d more, and then gives %[5]d away. How many %[3]s does %[1]s have now?",
		"%[1]s finds %[2]d %[3]s in the morning and %[4]d in the evening, but loses %[5]d. How many %[3]s are left?",
		"A box holds %[2]d %[3]s. %[1]s puts %[4]d more in, and takes %[5]d out. How many %[3]s are in the box?",
	}
	roles  = []string{"The baker", "The farmer", "The teacher", "The sailor", "The painter", "The doctor"}
	things = []string{"apples", "coins", "books", "shells", "stamps", "pencils", "marbles", "cards"}
)

// WordProblems are short stories whose answer is a + b − c, in a chat or else in plain text.
// a is from 16 to 45, and b and c from 1 to 15. A model may write its working first.
// No held-out task has the numbers of a training one.
func WordProblems(chat bool) Set {
	const name, most, heldOut = "word-problems", 15, 200
	triples := random(name, 0).Perm(2 * most * most * most)
	write := func(i int) row {
		r := random(name, 1+i)
		a := 1 + most + triples[i]/most/most
		b := 1 + triples[i]/most%most
		c := 1 + triples[i]%most
		story := fmt.Sprintf(stories[r.IntN(len(stories))], roles[r.IntN(len(roles))], a, things[r.IntN(len(things))], b, c)
		task := row{Prompt: "Question: " + story + "\nAnswer:", Answer: strconv.Itoa(a + b - c)}
		if chat {
			task.Prompt = ""
			task.Messages = []tokenizer.Message{{Role: "user", Content: story}}
		}
		return task
	}
	return Set{
		Train: generate(name, heldOut, len(triples), write), HeldOut: generate(name, 0, heldOut, write),
		Reward: "final-answer", MaxTokens: 256,
	}
}
