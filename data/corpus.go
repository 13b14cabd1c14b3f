package data

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/train"
)

const (
	minCorpusTokens  = 20
	maxHeldOutTokens = 1 << 20
)

// CorpusConfig says how documents become windows. It needs only Tokenizer and Model.
type CorpusConfig struct {
	Tokenizer *tokenizer.Tokenizer
	Model     nn.Config // its Vocab, Context and EndTokens count

	Column   string // the field of a table that holds a document; "" means "text"
	Window   int    // the tokens that an item predicts, up to the model's context; 0 means that context
	CacheDir string // where the tokens are kept; "" means logitless/corpora in the user's cache

	// Progress, if set, is told the bytes of text so far, while the corpus is encoded.
	Progress func(bytes int64)
}

// Corpus is documents as tokens on disk. An item of its data is a window of them, with a sequence for each document
// in the window, so that documents do not attend to each other.
type Corpus struct {
	Train   train.Data
	HeldOut train.Data // the last tenth of the tokens, but at most 2²⁰
	Tokens  int64      // in both

	cache *cache
}

// OpenCorpus encodes the [Documents] at paths, on all cores, unless the cache holds their tokens already.
// A cache that is damaged, or whose documents have changed, is built again.
func OpenCorpus(ctx context.Context, c CorpusConfig, paths ...string) (*Corpus, error) {
	if c.Tokenizer == nil {
		return nil, fmt.Errorf("data: %w", ErrNoTokenizer)
	}
	window := cmp.Or(c.Window, c.Model.Context)
	if window < 1 || c.Model.Context > 0 && window > c.Model.Context {
		return nil, fmt.Errorf("data: the window is %d, want 1 to the model's context of %d", window, c.Model.Context)
	}
	f, err := newFraming(c.Tokenizer, c.Model)
	if err != nil {
		return nil, fmt.Errorf("data: %w", err)
	}
	cache, err := corpusEncoder{c, f, paths}.cached(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkCorpus(cache.footer, c.Model); err != nil {
		_ = cache.file.Close() // it was only read
		return nil, at(strings.Join(paths, ", "), err)
	}
	tokens := cache.Tokens
	split := tokens - min(tokens/10, maxHeldOutTokens)
	return &Corpus{
		Train:   windows{cache, f, 0, split, int64(window)},
		HeldOut: windows{cache, f, split, tokens, int64(window)},
		Tokens:  tokens,
		cache:   cache,
	}, nil
}

func checkCorpus(f footer, model nn.Config) error {
	switch {
	case f.Tokens < minCorpusTokens:
		return fmt.Errorf("it has %d tokens, but training and validation need at least %d", f.Tokens, minCorpusTokens)
	case model.Vocab > 0 && f.HighestID >= int64(model.Vocab):
		return fmt.Errorf("it has the id %d, which is outside the model's vocabulary of %d", f.HighestID, model.Vocab)
	}
	return nil
}

// Close releases the file of tokens, which stays in the cache.
func (c *Corpus) Close() error { return c.cache.file.Close() }

// framing is what stands around each document.
type framing struct {
	start []int // often none: the end of the document before is then the context of the first token
	end   int
}

func newFraming(t *tokenizer.Tokenizer, model nn.Config) (f framing, err error) {
	f.start, err = t.EncodePrompt("")
	if err != nil {
		return f, err
	}
	// A chat model's EOS ends a turn. Its documents end as they did before it learnt to chat.
	for _, name := range []string{"<|endoftext|>", "<|end_of_text|>"} {
		if id, ok := t.ID(name); ok {
			f.end = id
			return f, nil
		}
	}
	f.end, err = endOfText(t, model)
	return f, err
}

// windows is a stretch of a corpus. A window's last token is the first of the next, so each token is predicted once.
type windows struct {
	cache *cache
	framing
	from, to, size int64
}

func (w windows) Len() int { return int((w.to - w.from - 1 + w.size - 1) / w.size) }

// Longest lets training plan its memory before the first step.
func (w windows) Longest() int { return int(min(w.size+1, w.to-w.from)) }

func (w windows) Digest() string {
	return fmt.Sprintf("%.8x-%d-%d-%d", w.cache.Digest, w.from, w.to, w.size)
}

func (w windows) Item(i int) (examples []train.Example, err error) {
	if i < 0 || i >= w.Len() {
		return nil, fmt.Errorf("data: there is no window %d among %d", i, w.Len())
	}
	from := w.from + int64(i)*w.size
	ids, err := w.cache.read(from, min(from+w.size+1, w.to))
	if err != nil {
		return nil, err
	}
	for len(ids) > 1 {
		if len(ids) > 2 && ids[0] == w.end && len(w.start) > 0 && ids[1] == w.start[0] {
			ids = ids[1:]
		}
		last := slices.Index(ids[1:], w.end) + 1
		if last == 0 {
			last = len(ids) - 1
		}
		examples = append(examples, train.Example{IDs: ids[: last+1 : last+1]})
		ids = ids[last:]
	}
	return examples, nil
}
