package toy

import (
	"fmt"
	"strings"

	"github.com/logitless/logitless/tokenizer"
)

const words = `apple river stone cloud horse table green music bread chair water house paper light train glass money
	night ocean bird book door fish tree road ship star wind snow rain fire gold milk salt farm king game hand head face
	city town park wall room ball bank boat box camp card cat dog egg field food girl boy hair heart
	hill ice iron key lake land leaf letter line map market moon mouth name oil page plant ring rock sand
	school sea seed song sound spring street time tool wave wheel window winter wood year blue black white north south`

// MiddleWord asks for the second of three words, after one example: in a chat, or else in plain text.
// The held-out tasks use words that training never sees. Only the reply's first token is scored,
// so a gain lies in the choice of the word, and not in the form of the reply.
func MiddleWord(chat bool) Set {
	const name = "middle-word"
	var seen, unseen []string
	for i, word := range strings.Fields(words) {
		if i%4 == 0 {
			unseen = append(unseen, word)
		} else {
			seen = append(seen, word)
		}
	}
	from := func(words []string) func(int) row {
		return func(i int) row {
			order := random(name, i).Perm(len(words))
			return middleWord(words[order[0]], words[order[1]], words[order[2]], chat)
		}
	}
	return Set{
		Train: generate(name, 0, 2000, from(seen)), HeldOut: generate(name, 0, 100, from(unseen)),
		Reward: "contains", MaxTokens: 1,
	}
}

func middleWord(first, middle, last string, chat bool) row {
	three := first + " " + middle + " " + last
	if !chat {
		return row{Prompt: fmt.Sprintf("Repeat the middle word.\nred hot sun: hot\n%s:", three), Answer: middle}
	}
	return row{Answer: middle, Messages: []tokenizer.Message{
		{Role: "system", Content: "Repeat the middle word."},
		{Role: "user", Content: "red hot sun"},
		{Role: "assistant", Content: "hot"},
		{Role: "user", Content: three},
	}}
}
