package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Sequence is a text to train on.
type Sequence struct {
	IDs  []int
	Mask []bool // true for each token that the model is to write, and false for context
}

// add appends ids, of which the first context are not trained.
func (s *Sequence) add(ids []int, context int) {
	for i, id := range ids {
		s.Mask = append(s.Mask, i >= context && len(s.IDs) > 0)
		s.IDs = append(s.IDs, id)
	}
}

// turn is where the assistant's words lie in a text: from start, up to the end token that stands at end.
type turn struct {
	start, end int
	endToken   *addedToken
}

func (t turn) stop() int { return t.end + len(t.endToken.Content) }

// transcript is a chat's escaped text, up to the end of the last of its turns.
type transcript struct {
	text  string
	turns []turn
}

// EncodeTurns returns the sequences that teach the assistant's turns, each through its end token. turns are the
// indices of the messages to teach, in rising order; none means all of the assistant's.
//
// With most templates there is one sequence, which is the whole chat up to its last end of turn. Where a template
// rewrites a turn once others follow, as Qwen3's drops its reasoning, a sequence ends with that turn, so that each is
// taught in the context that it would be generated in.
func (t *Tokenizer) EncodeTurns(messages []Message, o ChatOptions, turns ...int) ([]Sequence, error) {
	l, err := t.newLayout(messages, o)
	if err != nil {
		return nil, err
	}
	if len(turns) == 0 {
		turns = assistantTurns(messages)
	}
	transcripts, err := t.transcribe(l, messages, turns)
	if err != nil {
		return nil, err
	}
	sequences := make([]Sequence, len(transcripts))
	for i, transcript := range transcripts {
		sequences[i], err = t.encodeTranscript(transcript)
		if err != nil {
			return nil, err
		}
	}
	return sequences, nil
}

func assistantTurns(messages []Message) (turns []int) {
	for i, m := range messages {
		if m.Role == assistant {
			turns = append(turns, i)
		}
	}
	return turns
}

func (t *Tokenizer) transcribe(l layout, messages []Message, turns []int) (transcripts []transcript, err error) {
	if len(turns) == 0 {
		return nil, errors.New("tokenizer: the chat has no message from the assistant")
	}
	firstQuestion := slices.IndexFunc(messages, func(m Message) bool { return m.Role == "user" })
	for k, i := range turns {
		if i < 0 || i >= len(messages) || messages[i].Role != assistant || k > 0 && i <= turns[k-1] {
			return nil, fmt.Errorf("tokenizer: the turns %v are not messages of the assistant, in rising order", turns)
		}
		next, err := t.transcribeTurn(l, i)
		if err != nil && i < firstQuestion && k < len(turns)-1 {
			continue // a greeting that this template never lets the model write
		}
		if err != nil {
			return nil, err
		}
		if last := len(transcripts) - 1; last >= 0 && t.absorb(&next, transcripts[last]) {
			transcripts = transcripts[:last]
		}
		transcripts = append(transcripts, next)
	}
	return transcripts, nil
}

// transcribeTurn lays out the chat up to message i, as its only turn.
func (t *Tokenizer) transcribeTurn(l layout, i int) (transcript, error) {
	text, start, err := l.findStart(i)
	if err != nil {
		return transcript{}, err
	}
	found := t.findEnd(text, start)
	if found.endToken == nil {
		return transcript{}, l.fault(fmt.Errorf(
			"no turn of the assistant can be recognised, since no special token ends message %d: it gives %.60q",
			i, unescape(text[start:])))
	}
	return transcript{text[:found.stop()], []turn{found}}, nil
}

// findStart returns a text that ends with message i, and the place from which the model would have written it.
func (l layout) findStart(i int) (text string, start int, err error) {
	text, err = l.render(i+1, false)
	if err != nil {
		return "", 0, err
	}
	if i == 0 {
		start, err = l.startOfContent(i, text)
		return text, start, err
	}
	prompt, err := l.render(i, true)
	if err != nil || strings.HasPrefix(text, prompt) {
		return text, len(prompt), err
	}
	history, err := l.render(i, false)
	if err != nil {
		return "", 0, err
	}
	if shared := sharedText(text, prompt); shared > commonPrefix([]byte(history), []byte(prompt)) {
		return text, shared, nil // the generation prompt opens a block, such as <think>, that this turn lacks
	}
	// The history changes once the reply follows, as where a system message goes with the last message alone.
	start, err = l.startOfContent(i, text)
	return prompt + text[start:], len(prompt), err
}

// startOfContent finds where text, which ends with message i, departs from a chat that ends with an empty message.
func (l layout) startOfContent(i int, text string) (int, error) {
	empty, err := Message{Role: assistant}.value(escapeMarks)
	if err != nil {
		return 0, err
	}
	l.messages = append(l.messages[:i:i], empty)
	before, _, err := l.around(i, i+1, false)
	return sharedText(text, before), err
}

// sharedText returns the length of the start that two texts have in common, without half a tag or character.
func sharedText(a, b string) int {
	shared := strings.ToValidUTF8(a[:commonPrefix([]byte(a), []byte(b))], "")
	if open := strings.LastIndexAny(shared, "<[]>\n"); open >= 0 && strings.ContainsAny(shared[open:open+1], "<[") {
		return open
	}
	return len(shared)
}

// findEnd finds the last end of turn after start or, if there is none, a special token that ends the text.
func (t *Tokenizer) findEnd(text string, start int) turn {
	ends := t.endsOfTurn()
	trimmed := len(strings.TrimRight(text, " \n"))
	found := turn{start: start}
	for at := len(text) - 1; at >= start; at-- {
		token, length := t.specialTokens.longest(text[at:])
		switch {
		case token == nil || strings.HasPrefix(text[at+length:], breaker):
		case slices.Contains(ends, token.id):
			return turn{start, at, token}
		case at+length == trimmed:
			found = turn{start, at, token}
		}
	}
	return found
}

// absorb adds the turns of earlier to next, if next holds them as they are. Some templates end a chat's last turn
// with another token than the others.
func (t *Tokenizer) absorb(next *transcript, earlier transcript) bool {
	last := &earlier.turns[len(earlier.turns)-1]
	rest, same := strings.CutPrefix(next.text[:next.turns[0].start], earlier.text[:last.end])
	token, _ := t.specialTokens.longest(rest)
	if !same || token == nil || token != last.endToken && !slices.Contains(t.endsOfTurn(), token.id) {
		return false
	}
	last.endToken = token
	next.turns = append(earlier.turns, next.turns...)
	return true
}

// encodeTranscript encodes a turn at a time, each from the end token of the one before. No token spans an added token,
// so the ids are those of the whole text.
func (t *Tokenizer) encodeTranscript(transcript transcript) (s Sequence, err error) {
	from, repeated := 0, 0
	for _, turn := range transcript.turns {
		ids, context, err := t.encodeParts(transcript.text[from:turn.start], transcript.text[turn.start:turn.stop()])
		if err != nil {
			return s, err
		}
		if len(ids) <= repeated || ids[len(ids)-1] != turn.endToken.id {
			return s, fmt.Errorf("tokenizer: no turn of the assistant can be recognised, "+
				"since %s does not become a token where the chat template writes it", turn.endToken.Content)
		}
		s.add(ids[repeated:], context-repeated)
		from, repeated = turn.end, 1
	}
	return s, nil
}

// encodeParts encodes two escaped texts as one, and counts the tokens that lie wholly in the first.
func (t *Tokenizer) encodeParts(first, second string) (ids []int, inFirst int, err error) {
	alone, err := t.encode(piece{first, textStart}, unbrokenSpecials)
	if err != nil {
		return nil, 0, err
	}
	ids, err = t.encode(piece{first + second, textStart}, unbrokenSpecials)
	return ids, commonPrefix(ids, alone), err
}

func commonPrefix[T comparable](a, b []T) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
