package hub

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	errNoFile     = errors.New("the hub has no such file")
	errOutOfReach = errors.New("it is not in the cache")
	errSilent     = errors.New("the server has been silent for longer than HF_HUB_DOWNLOAD_TIMEOUT")
)

const maxRedirects = 10

// client asks the hub for the files of one model.
type client struct {
	id       string
	progress Progress
	reached  bool // the hub has answered
}

func newClient(id string, progress Progress) client {
	if progress == nil {
		progress = func(string, int64, int64) {}
	}
	return client{id: id, progress: progress}
}

// remoteFile is what the hub says of a file. The etag of a large one is its SHA-256.
type remoteFile struct {
	name, commit, etag string
	size               int64 // −1 if unknown
}

var plainETag = regexp.MustCompile(`^\w[\w-]{0,127}$`)

func (c *client) describe(ctx context.Context, revision, name string) (remoteFile, error) {
	if offline() {
		return remoteFile{}, fmt.Errorf("%w, and HF_HUB_OFFLINE is set", errOutOfReach)
	}
	limited, cancel := context.WithTimeoutCause(ctx, timeout(), errSilent)
	defer cancel()
	response, err := c.request(limited, http.MethodHead, revision, name)
	if err != nil {
		return remoteFile{}, cmp.Or(ctx.Err(), fmt.Errorf("%w, and the hub does not answer: %w", errOutOfReach, err))
	}
	_ = response.Body.Close()
	c.reached = true

	header := response.Header
	etag := cmp.Or(header.Get("X-Linked-Etag"), header.Get("Etag"))
	file := remoteFile{name: name, commit: header.Get("X-Repo-Commit"), etag: strings.Trim(strings.TrimPrefix(etag, "W/"), `"`), size: -1}
	if size, err := strconv.ParseInt(header.Get("X-Linked-Size"), 10, 64); err == nil {
		file.size = size
	} else if response.StatusCode == http.StatusOK {
		file.size = response.ContentLength
	}
	switch {
	case response.StatusCode >= 400:
		return file, c.refusal(response)
	case !commitHash.MatchString(file.commit) || !plainETag.MatchString(file.etag):
		return file, fmt.Errorf("%s does not answer as a hub does: its commit is %.50q and its etag %.80q", endpoint(), file.commit, etag)
	}
	return file, nil
}

// request follows redirects, and sends the token to the hub alone. A HEAD stops at
// the answer that describes the file, since the storage behind it does not.
func (c *client) request(ctx context.Context, method, revision, name string) (*http.Response, error) {
	path := url.URL{Path: name}
	address := fmt.Sprintf("%s/%s/resolve/%s/%s", endpoint(), c.id, url.PathEscape(revision), path.EscapedPath())
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "logitless")
	request.Header.Set("Accept-Encoding", "identity") // or sizes would be those of compressed files
	if token := token(); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	redirect := func(next *http.Request, via []*http.Request) error {
		if next.URL.Host != request.URL.Host || next.URL.Scheme != request.URL.Scheme {
			next.Header.Del("Authorization")
		}
		if method == http.MethodHead && next.Response.Header.Get("X-Linked-Etag") != "" {
			return http.ErrUseLastResponse
		}
		if len(via) >= maxRedirects {
			return fmt.Errorf("stopped after %d redirects", maxRedirects)
		}
		return nil
	}
	return (&http.Client{CheckRedirect: redirect}).Do(request)
}

func (c *client) refusal(response *http.Response) error {
	switch code, status := response.Header.Get("X-Error-Code"), response.StatusCode; {
	case code == "GatedRepo":
		return fmt.Errorf("the model is gated: accept its terms at %s/%s, and set HF_TOKEN to a token of that account", endpoint(), c.id)
	case code == "RevisionNotFound":
		return errors.New("the model has no such branch, tag or commit")
	case code == "RepoNotFound" || status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("the hub answers %s: the name is misspelt, or the model is private or gated and needs a valid HF_TOKEN", response.Status)
	case status == http.StatusNotFound:
		return errNoFile
	}
	return fmt.Errorf("the hub answers %s", response.Status)
}

// download writes a file's content to w, and checks it against its description.
func (c *client) download(ctx context.Context, file remoteFile, w io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(timeout(), func() { cancel(errSilent) })
	defer watchdog.Stop()

	response, err := c.request(ctx, http.MethodGet, file.commit, file.name)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the download is refused with %s", response.Status)
	}
	c.progress(file.name, 0, file.size)
	digest := sha256.New()
	done, err := io.Copy(io.MultiWriter(w, digest, &meter{report: func(done int64) {
		watchdog.Reset(timeout())
		c.progress(file.name, done, file.size)
	}}), response.Body)
	switch sum := hex.EncodeToString(digest.Sum(nil)); {
	case err != nil:
		return fmt.Errorf("the download was cut off after %d bytes: %w", done, cmp.Or(context.Cause(ctx), err))
	case file.size >= 0 && done != file.size:
		return fmt.Errorf("the download was cut off or damaged: it has %d bytes for %d", done, file.size)
	case len(file.etag) == len(sum) && sum != file.etag:
		return fmt.Errorf("the download is damaged: its SHA-256 is %s, not %s", sum, file.etag)
	case file.size < 0:
		c.progress(file.name, done, done)
	}
	return nil
}

// meter reports the count of bytes written to it so far.
type meter struct {
	done   int64
	report func(done int64)
}

func (m *meter) Write(p []byte) (int, error) {
	m.done += int64(len(p))
	m.report(m.done)
	return len(p), nil
}
