package data

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"iter"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// cacheFormat changes whenever the same files would give other tokens, or the file's layout changes.
const cacheFormat = 1

// cache is a file of tokens, as little-endian integers, followed by a footer.
type cache struct {
	file *os.File
	footer
}

type footer struct {
	Format, Width     int64 // Width is the bytes of a token
	Tokens, HighestID int64
	Source            [sha256.Size]byte // of the files that were encoded; zero if that is unknown
	Digest            [sha256.Size]byte // of the tokens
}

// openOrWriteCache opens the cache at path if it is whole and was made from source. Otherwise it writes tokens there.
// Processes that share a corpus take turns, so only the first encodes it.
func openOrWriteCache(
	ctx context.Context, path string, source [sha256.Size]byte, width int, tokens iter.Seq2[[]int, error],
) (*cache, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("data: the folder for the corpus's tokens: %w", err)
	}
	// Where locks do not work, each process encodes into a draft of its own.
	lock := flock.New(path + ".lock")
	_, _ = lock.TryLockContext(ctx, 200*time.Millisecond)
	defer func() { _ = lock.Close() }()

	c := &cache{footer: footer{Format: cacheFormat, Width: int64(width), Source: source}}
	if source != [sha256.Size]byte{} && c.open(ctx, path) {
		return c, nil
	}
	removeAbandonedDrafts(path)
	return c, c.write(path, tokens)
}

// open reports whether the file is what c's footer asks for, and whole.
func (c *cache) open(ctx context.Context, path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	var f footer
	size, noFooter := file.Seek(-int64(binary.Size(f)), io.SeekEnd)
	sum := sha256.New()
	whole := noFooter == nil && binary.Read(file, binary.LittleEndian, &f) == nil &&
		f.Format == c.Format && f.Width == c.Width && f.Source == c.Source && f.Tokens*f.Width == size &&
		copyAll(ctx, sum, io.NewSectionReader(file, 0, size)) == nil && f.digest(sum) == f.Digest
	if !whole {
		_ = file.Close() // it was only read
		return false
	}
	c.file, c.footer = file, f
	return true
}

// digest completes the hash of the tokens with what the footer says of them.
func (f footer) digest(tokens hash.Hash) [sha256.Size]byte {
	tokens.Write(binary.AppendVarint(nil, f.HighestID))
	return [sha256.Size]byte(tokens.Sum(nil))
}

func copyAll(ctx context.Context, to io.Writer, from io.Reader) error {
	for ctx.Err() == nil {
		if _, err := io.CopyN(to, from, 16<<20); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// removeAbandonedDrafts frees the space that killed processes have taken. A living one writes all the time.
func removeAbandonedDrafts(path string) {
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		isDraft, _ := filepath.Match(filepath.Base(path)+".*.draft", entry.Name())
		if info, err := entry.Info(); isDraft && err == nil && time.Since(info.ModTime()) > 10*time.Minute {
			_ = os.Remove(filepath.Join(filepath.Dir(path), entry.Name())) // it only takes space
		}
	}
}

func (c *cache) write(path string, tokens iter.Seq2[[]int, error]) error {
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.draft")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }() // it is gone once it is renamed
	if err := errors.Join(c.writeTo(draft, tokens), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	c.file, err = os.Open(path)
	return err
}

func (c *cache) writeTo(file io.Writer, tokens iter.Seq2[[]int, error]) error {
	sum := sha256.New()
	var data []byte
	for ids, err := range tokens {
		if err != nil {
			return err
		}
		data = data[:0]
		for _, id := range ids {
			data = binary.LittleEndian.AppendUint32(data, uint32(id))[:len(data)+int(c.Width)]
			c.HighestID = max(c.HighestID, int64(id))
		}
		c.Tokens += int64(len(ids))
		sum.Write(data)
		if _, err := file.Write(data); err != nil {
			return err
		}
	}
	c.Digest = c.digest(sum)
	return binary.Write(file, binary.LittleEndian, c.footer)
}

// read returns the tokens from one position up to another.
func (c *cache) read(from, to int64) ([]int, error) {
	data := make([]byte, (to-from)*c.Width)
	if _, err := c.file.ReadAt(data, from*c.Width); err != nil {
		return nil, fmt.Errorf("data: reading the corpus's tokens in %s: %w", c.file.Name(), err)
	}
	ids := make([]int, to-from)
	for i := range ids {
		if c.Width == 2 {
			ids[i] = int(binary.LittleEndian.Uint16(data[2*i:]))
		} else {
			ids[i] = int(binary.LittleEndian.Uint32(data[4*i:]))
		}
	}
	return ids, nil
}
