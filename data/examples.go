package data

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/train"
)

// Examples is [train.Data] with an item for each row. It keeps only the tokens, in one to three bytes each.
type Examples struct {
	items                         [][]byte
	prompts                       []promptKey
	endTokens                     []int
	tokens, longest, longestReply int
	digest                        string
}

var errNoTurn = errors.New("the chat has no turn of the assistant to teach")

// lesson is what one row teaches.
type lesson struct {
	sequences []tokenizer.Sequence
	prompt    promptKey
}

// Examples returns the sequences that teach each row. A chat's tokens are those of the model's template, and each turn
// of the assistant is trained, through its end token. After a plain prompt, the answer and an end token are trained.
func (e Encoder) Examples(rows Rows) (*Examples, error) {
	r := e.newReader()
	lessons := inParallel(r.entries(rows), func(e entry) (lesson, error) {
		l, err := r.lesson(e)
		return l, at(e.row.Place, err)
	})
	x := &Examples{}
	hash := sha256.New()
	for l, err := range lessons {
		if err != nil {
			return nil, err
		}
		x.add(l)
		hash.Write(x.items[len(x.items)-1])
		hash.Write([]byte{endOfSequence})
	}
	x.digest = fmt.Sprintf("%.8x", hash.Sum(nil))
	return x, nil
}

func (r *reader) lesson(e entry) (l lesson, err error) {
	if e.messages == nil {
		l, err = r.plainLesson(e)
	} else {
		l, err = r.chatLesson(e)
	}
	if err != nil {
		return l, err
	}
	for _, s := range l.sequences {
		if n, context := len(s.IDs), r.Model.Context; context > 0 && n > context {
			return l, fmt.Errorf(
				"the prompt and answer have %d tokens with the end token, but the model's context is %d", n, context)
		}
		if err := checkIDs(s.IDs, r.Model.Vocab); err != nil {
			return l, err
		}
	}
	return l, nil
}

func (r *reader) plainLesson(e entry) (lesson, error) {
	if e.noAnswer != nil {
		return lesson{}, e.noAnswer
	}
	end, noEnd := endOfText(r.Tokenizer, r.Model)
	prompt, badPrompt := r.Tokenizer.EncodePrompt(e.text)
	s, badAnswer := r.Tokenizer.EncodeAnswer(e.text, e.answer)
	s.IDs = append(s.IDs, end)
	s.Mask = append(s.Mask, true)
	return lesson{[]tokenizer.Sequence{s}, keyOf(prompt, nil)}, cmp.Or(noEnd, badPrompt, badAnswer)
}

func (r *reader) chatLesson(e entry) (lesson, error) {
	messages, err := e.withReply()
	if err != nil {
		return lesson{}, err
	}
	var turns []int
	for i, m := range messages {
		// OpenAI's files mark a turn that is not to be taught by a weight of 0.
		if weight, _ := textOf("weight", m.Extra["weight"]); m.Role == assistant && weight != "0" {
			turns = append(turns, i)
		}
	}
	if len(turns) == 0 && e.noAnswer != nil {
		return lesson{}, fmt.Errorf("%w, and %w", errNoTurn, e.noAnswer)
	}
	if len(turns) == 0 {
		return lesson{}, errNoTurn
	}
	last := turns[len(turns)-1]
	if r.LastTurn {
		turns = []int{last}
	}
	sequences, err := r.Tokenizer.EncodeTurns(messages, e.options, turns...)
	return lesson{sequences, keyOf(nil, &rl.Chat{Messages: messages[:last]})}, err
}

// withReply returns the entry's chat with its answer. One that has its own reply needs none: the answer is for rewards.
func (e entry) withReply() ([]tokenizer.Message, error) {
	switch last := len(e.messages) - 1; {
	case e.noAnswer != nil, e.endsWithAssistant() && (e.wholeChat || e.messages[last].Content == e.answer):
		return e.messages, nil
	case e.completion != nil:
		return slices.Concat(e.messages, e.completion), nil
	case e.endsWithAssistant() && e.messages[last].Extra["tool_calls"] != nil:
		return nil, errors.New("the prompt ends with a tool call, which the answer cannot continue: " +
			"add the tool's reply after it")
	case e.endsWithAssistant():
		e.messages[last].Content += e.answer // the prompt holds the start of the reply
		return e.messages, nil
	}
	return append(e.messages, tokenizer.Message{Role: assistant, Content: e.answer}), nil
}

// An item is a series of varints: for each token, twice its id plus 1 for context or 2 if it is trained.
const endOfSequence = 0

func (x *Examples) add(l lesson) {
	var item []byte
	for _, s := range l.sequences {
		reply := 0
		for i, id := range s.IDs {
			code := 2*id + 1
			if s.Mask[i] {
				code++
				reply++
				x.longestReply = max(x.longestReply, reply)
			} else {
				reply = 0
			}
			item = binary.AppendUvarint(item, uint64(code))
			endsTurn := s.Mask[i] && (i == len(s.IDs)-1 || !s.Mask[i+1])
			if endsTurn && !slices.Contains(x.endTokens, id) {
				x.endTokens = append(x.endTokens, id)
			}
		}
		item = append(item, endOfSequence)
		x.tokens += len(s.IDs)
		x.longest = max(x.longest, len(s.IDs))
	}
	x.items = append(x.items, slices.Clone(item))
	x.prompts = append(x.prompts, l.prompt)
}

// Len implements [train.Data].
func (x *Examples) Len() int { return len(x.items) }

// Item implements [train.Data]. A chat has several sequences if the template rewrites its earlier turns.
func (x *Examples) Item(i int) (examples []train.Example, err error) {
	if i < 0 || i >= len(x.items) {
		return nil, fmt.Errorf("data: there is no item %d among %d", i, len(x.items))
	}
	var example train.Example
	for item := x.items[i]; len(item) > 0; {
		code, size := binary.Uvarint(item)
		item = item[size:]
		if code == endOfSequence {
			examples = append(examples, example)
			example = train.Example{}
			continue
		}
		example.IDs = append(example.IDs, int(code-1)/2)
		example.Mask = append(example.Mask, code%2 == 0)
	}
	return examples, nil
}

// Digest implements [train.Data].
func (x *Examples) Digest() string { return x.digest }

// Tokens counts the tokens of all sequences.
func (x *Examples) Tokens() int { return x.tokens }

// Longest returns the most tokens in a sequence.
func (x *Examples) Longest() int { return x.longest }

// LongestReply returns the most tokens in one answer or turn, with its end token.
func (x *Examples) LongestReply() int { return x.longestReply }

// EndTokens returns the tokens that are taught as the end of an answer or turn. A saved model should stop on them.
func (x *Examples) EndTokens() []int { return slices.Clone(x.endTokens) }

// Repeated counts the held-out tasks whose prompt is also that of a row's answer or last turn.
func (x *Examples) Repeated(heldOut []rl.Task) int { return countAmong(heldOut, x.prompts) }
