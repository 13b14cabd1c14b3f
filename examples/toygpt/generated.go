package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/logitless/logitless/examples/toygpt/internal/records"
)

// A generator makes tasks to train on and tasks to hold out. No seed changes them.
type generator func() (train, heldOut []records.Record)

// generators are the values of -task.
var generators = map[string]generator{"middle-word": middleWordTasks}

const words = `apple river stone cloud horse table green music bread chair water house paper light train glass money night ocean bird
	book door fish tree road ship star wind snow rain fire gold milk salt farm king game hand head face
	city town park wall room ball bank boat box camp card cat dog egg field food girl boy hair heart
	hill ice iron key lake land leaf letter line map market moon mouth name oil page plant ring rock sand
	school sea seed song sound spring street time tool wave wheel window winter wood year blue black white north south`

// middleWordTasks ask a chat model for the second of three words. The held-out ones use words that training never sees.
func middleWordTasks() (train, heldOut []records.Record) {
	var seen, unseen []string
	for i, word := range strings.Fields(words) {
		if i%4 == 0 {
			unseen = append(unseen, word)
		} else {
			seen = append(seen, word)
		}
	}
	return middleWords(seen, 2000), middleWords(unseen, 100)
}

func middleWords(words []string, count int) []records.Record {
	const chat = `[{"role": "system", "content": "Repeat the middle word."},
		{"role": "user", "content": "red hot sun"}, {"role": "assistant", "content": "hot"}, {"role": "user", "content": "%s %s %s"}]`
	tasks := make([]records.Record, count)
	for i := range tasks {
		order := random(0, i, "middle-word").Perm(len(words))
		first, middle, last := words[order[0]], words[order[1]], words[order[2]]
		tasks[i] = records.Record{Place: "-task middle-word", Fields: map[string]json.RawMessage{
			"messages": fmt.Appendf(nil, chat, first, middle, last), "answer": fmt.Appendf(nil, "%q", middle),
		}}
	}
	return tasks
}
