// Package toy generates small tasks, on which training shows a result within minutes.
// No seed changes them.
package toy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/tokenizer"
)

// Set is rows to train on and rows to hold out, for [data.Encoder].
type Set struct {
	Train, HeldOut data.Rows

	Reward    string // the name of the built-in reward that suits them
	MaxTokens int    // the length of a completion that suits that reward
}

// row is a task, as a text or as a chat.
type row struct {
	Prompt   string              `json:"prompt,omitempty"`
	Messages []tokenizer.Message `json:"messages,omitempty"`
	Answer   string              `json:"answer"`
}

// generate returns the rows with the numbers from first up to end.
func generate(name string, first, end int, write func(i int) row) data.Rows {
	var objects []json.RawMessage
	for i := first; i < end; i++ {
		object, _ := json.Marshal(write(i)) // it holds only strings
		objects = append(objects, object)
	}
	return data.Objects(name, objects...)
}

func random(name string, i int) *rand.Rand {
	return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendf(nil, "0 %d %s", i, name))))
}
