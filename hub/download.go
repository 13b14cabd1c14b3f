package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

// download is a file on its way into a draft. A try goes on where the last was cut off.
type download struct {
	*client
	file  remoteFile
	draft *os.File
	done  int64

	watchdog *time.Timer // of the current try
	writeErr error
}

// download writes a file's content to draft, and checks it against its description.
func (c *client) download(ctx context.Context, file remoteFile, draft *os.File) error {
	d := &download{client: c, file: file, draft: draft}
	c.progress(file.name, 0, file.size)
	err := retry(ctx, func() (bool, error) {
		before := d.done
		err := d.try(ctx)
		return d.done > before, err
	})
	if err == nil && file.size < 0 {
		c.progress(file.name, d.done, d.done)
	}
	return err
}

func (d *download) try(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	d.watchdog = time.AfterFunc(timeout(), func() { cancel(errSilent) })
	defer d.watchdog.Stop()

	before := d.done
	if d.done != d.file.size {
		if err := d.receive(ctx); err != nil {
			return err
		}
	}
	err := d.verify()
	if mayBeShort := d.done < d.file.size || d.file.size < 0 && d.done > before; err != nil && mayBeShort {
		return passingError{error: err}
	}
	return err
}

// receive adds to the draft what one request gives.
func (d *download) receive(ctx context.Context) error {
	cutOff := func(err error) error {
		err = fmt.Errorf("the download was cut off after %d bytes: %w", d.done, cmp.Or(context.Cause(ctx), err))
		return cmp.Or(d.writeErr, error(passingError{error: err}))
	}
	response, err := d.request(ctx, http.MethodGet, d.file.commit, d.file.name, d.done)
	if err != nil {
		return cutOff(err)
	}
	defer func() { _ = response.Body.Close() }()
	continues := strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", d.done))
	switch status := response.StatusCode; {
	case status == http.StatusRequestedRangeNotSatisfiable: // there is no more
		return nil
	case status == http.StatusOK: // it starts from the first byte, whatever was asked for
		_, err = io.CopyN(skipper{d.watchdog}, response.Body, d.done)
	case status != http.StatusPartialContent || !continues:
		return cmp.Or(busy(response), fmt.Errorf("the download is refused with %s", response.Status))
	}
	if err == nil {
		_, err = io.Copy(d, response.Body)
	}
	if err != nil {
		return cutOff(err)
	}
	return nil
}

func (d *download) Write(p []byte) (n int, err error) {
	n, d.writeErr = d.draft.Write(p)
	d.done += int64(n)
	d.progress(d.file.name, d.done, d.file.size)
	d.watchdog.Reset(timeout())
	return n, d.writeErr
}

// skipper drops bytes that have arrived before.
type skipper struct{ watchdog *time.Timer }

func (s skipper) Write(p []byte) (int, error) {
	s.watchdog.Reset(timeout())
	return len(p), nil
}

// verify compares the draft with its size and its etag. The hub gives the SHA-256 of a large
// file, and the name that Git has for a small one; a mirror may give its plain SHA-1.
func (d *download) verify() error {
	if d.file.size >= 0 && d.done != d.file.size {
		return fmt.Errorf("the download was cut off or damaged: it has %d bytes for %d", d.done, d.file.size)
	}
	switch want, _ := hex.DecodeString(d.file.etag); len(want) {
	case sha256.Size:
		return d.match(sha256.New(), "")
	case sha1.Size:
		if d.match(sha1.New(), "") != nil {
			return d.match(sha1.New(), fmt.Sprintf("blob %d\x00", d.done))
		}
	}
	return nil
}

func (d *download) match(digest hash.Hash, prefix string) error {
	_, err := io.Copy(digest, io.MultiReader(strings.NewReader(prefix), io.NewSectionReader(d.draft, 0, d.done)))
	if sum := hex.EncodeToString(digest.Sum(nil)); err == nil && !strings.EqualFold(sum, d.file.etag) {
		return errors.New("the download is damaged: its digest is " + sum + ", not " + d.file.etag)
	}
	return err
}
