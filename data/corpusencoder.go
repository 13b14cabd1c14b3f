package data

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"

	"github.com/logitless/logitless/data/internal/table"
	"github.com/logitless/logitless/tokenizer"
)

// corpusEncoder turns documents into one series of tokens.
type corpusEncoder struct {
	CorpusConfig
	framing
	paths []string
}

// cached returns the tokens from the cache, where it first puts them if they are not there.
func (e corpusEncoder) cached(ctx context.Context) (*cache, error) {
	path, err := e.cachePath()
	if err != nil {
		return nil, err
	}
	source, err := e.digestOfFiles(ctx)
	if err != nil {
		return nil, err
	}
	width := 4
	if max(e.Tokenizer.Size(), e.end+1) <= 1<<16 {
		width = 2
	}
	return openOrWriteCache(ctx, path, source, width, e.tokens(ctx))
}

// cachePath does not depend on what the files hold, so that a corpus that changes replaces its old tokens.
func (e corpusEncoder) cachePath() (string, error) {
	dir := e.CacheDir
	if dir == "" {
		root, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("data: there is no folder for the corpus's tokens: %w", err)
		}
		dir = filepath.Join(root, "logitless", "corpora")
	}
	names := []string{e.Tokenizer.Fingerprint(), e.Column, fmt.Sprint(e.framing)}
	for _, path := range e.paths {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return "", err
		}
		names = append(names, absolute)
	}
	return filepath.Join(dir, fmt.Sprintf("%.16x.tokens", sha256.Sum256(fmt.Appendf(nil, "%q", names)))), nil
}

// digestOfFiles hashes the files' bytes, since a size and a time can stay the same when they change.
// It is zero if one is a pipe, which can be read only once.
func (e corpusEncoder) digestOfFiles(ctx context.Context) (digest [sha256.Size]byte, err error) {
	files, err := table.Expand(e.paths, anyFile)
	if err != nil {
		return digest, err
	}
	hash := sha256.New()
	for _, path := range files {
		if path == table.Stdin {
			return digest, nil
		}
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			return digest, err
		}
		_, _ = fmt.Fprintf(hash, "%q %d\n", filepath.Base(path), info.Size()) // a hash takes everything
		if err := copyFile(ctx, hash, path); err != nil {
			return digest, err
		}
	}
	return [sha256.Size]byte(hash.Sum(nil)), nil
}

func copyFile(ctx context.Context, to io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	return copyAll(ctx, to, file)
}

// batch is enough text to be worth a goroutine.
type batch struct {
	pieces []piece
	bytes  int
	ids    []int
}

func (e corpusEncoder) batches(ctx context.Context) iter.Seq2[batch, error] {
	return func(yield func(batch, error) bool) {
		var b batch
		for p, err := range pieces(e.Column, e.paths) {
			if err == nil {
				err = context.Cause(ctx)
			}
			b.pieces = append(b.pieces, p)
			b.bytes += len(p.text)
			if err == nil && b.bytes < table.PieceBytes/2 {
				continue
			}
			if !yield(b, err) || err != nil {
				return
			}
			b = batch{}
		}
		yield(b, nil)
	}
}

// tokens returns an end token before each document, and one after the last. A text's own end token serves as that.
func (e corpusEncoder) tokens(ctx context.Context) iter.Seq2[[]int, error] {
	return func(yield func([]int, error) bool) {
		var bytes int64
		last := -1
		for b, err := range inParallel(e.batches(ctx), e.encode) {
			bytes += int64(b.bytes)
			if e.Progress != nil && err == nil {
				e.Progress(bytes)
			}
			ids := b.ids[:0]
			for _, id := range b.ids {
				if id != e.end || last != e.end {
					ids = append(ids, id)
				}
				last = id
			}
			if !yield(ids, err) || err != nil {
				return
			}
		}
		if last != e.end {
			yield([]int{e.end}, nil)
		}
	}
}

func (e corpusEncoder) encode(b batch) (batch, error) {
	for _, p := range b.pieces {
		var ids []int
		var err error
		if p.first {
			b.ids = append(b.ids, e.end)
			ids, err = e.Tokenizer.EncodePrompt(p.text)
		} else {
			ids, err = e.Tokenizer.Encode(p.text, tokenizer.Continued)
		}
		if err != nil {
			return b, err
		}
		b.ids = append(b.ids, ids...)
	}
	return b, nil
}
