package tokenizer

import (
	"context"
	"fmt"
	"iter"
	"runtime"
	"strings"
	"unicode/utf8"

	"github.com/logitless/logitless/tokenizer/internal/bpe"
)

const (
	batchBytes  = 256 << 10 // of text that one core counts at a time
	countsBytes = 32 << 20  // of the table of words

	// maxWordBytes cuts longer words, such as a line of base64, since every merge reads the words that it is in.
	maxWordBytes = 256
)

// batch is text whose words are being counted.
type batch struct {
	words map[string]int64
	err   error
	done  chan struct{}
}

// countWords counts batches side by side, and adds them up in their order, so that the number of cores
// makes no difference to which rare words are kept.
func countWords(ctx context.Context, documents iter.Seq2[string, error], s splitter) (map[string]int64, error) {
	counts := bpe.Counts{Limit: countsBytes}
	var running []*batch
	finish := func(keep int) error {
		for ; len(running) > keep; running = running[1:] {
			<-running[0].done
			if running[0].err != nil {
				return running[0].err
			}
			counts.Add(running[0].words)
		}
		return context.Cause(ctx)
	}
	for texts, err := range batches(documents) {
		if err != nil {
			return nil, err
		}
		b := &batch{words: map[string]int64{}, done: make(chan struct{})}
		running = append(running, b)
		go func() {
			defer close(b.done)
			b.err = b.count(texts, s)
		}()
		if err := finish(2 * runtime.GOMAXPROCS(0)); err != nil {
			return nil, err
		}
	}
	err := finish(0)
	return counts.Words, err
}

// batches gathers short documents, and cuts long ones before a space.
func batches(documents iter.Seq2[string, error]) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		var texts []string
		size, number := 0, 0
		for text, err := range documents {
			number++
			if err == nil && !utf8.ValidString(text) {
				err = fmt.Errorf("document %d: %w", number, checkUTF8(text))
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for text != "" {
				end := batchEnd(text)
				texts = append(texts, text[:end])
				text = text[end:]
				size += end
				if size < batchBytes {
					continue
				}
				if !yield(texts, nil) {
					return
				}
				texts, size = nil, 0
			}
		}
		yield(texts, nil)
	}
}

func batchEnd(text string) int {
	if len(text) <= 2*batchBytes {
		return len(text)
	}
	if i := strings.IndexByte(text[batchBytes:2*batchBytes], ' '); i >= 0 {
		return batchBytes + i
	}
	end := batchBytes
	for !utf8.RuneStart(text[end]) {
		end++
	}
	return end
}

// addedTokenMark is a byte that no text holds. It stands for the added tokens, which no learnt token may overlap.
const addedTokenMark = "\xff"

var markAddedTokens = func() *strings.Replacer {
	pairs := []string{endOfText, addedTokenMark}
	for _, token := range chatTokens {
		pairs = append(pairs, token.Text, addedTokenMark)
	}
	return strings.NewReplacer(pairs...)
}()

func (b *batch) count(texts []string, s splitter) error {
	for _, text := range texts {
		for part := range strings.SplitSeq(markAddedTokens.Replace(text), addedTokenMark) {
			if err := s.split(piece{text: part}, b.add); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *batch) add(word piece) error {
	for start := 0; start < len(word.text); start += maxWordBytes {
		b.words[word.text[start:min(start+maxWordBytes, len(word.text))]]++
	}
	return nil
}
