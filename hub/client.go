package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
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
	errDenied     = errors.New("access is denied")
	errSilent     = errors.New("the server has been silent for longer than HF_HUB_DOWNLOAD_TIMEOUT")
)

const (
	maxRedirects = 10
	briefTimeout = 5 * time.Second // for a request that the cache can do without
)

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

// remoteFile is what the hub says of a file.
type remoteFile struct {
	name, commit, etag string
	size               int64 // −1 if unknown
}

var plainETag = regexp.MustCompile(`^\w[\w-]{0,127}$`)

// describe tries again after a failure that may pass, if it is patient.
func (c *client) describe(ctx context.Context, revision, name string, patient bool) (file remoteFile, err error) {
	if offline() {
		return file, fmt.Errorf("%w, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set", errOutOfReach)
	}
	if patient {
		err = retry(ctx, func() (headway bool, err error) {
			file, err = c.head(ctx, revision, name)
			return false, err
		})
	} else {
		brief, cancel := context.WithTimeoutCause(ctx, briefTimeout, errSilent)
		defer cancel()
		file, err = c.head(brief, revision, name)
	}
	if _, passing := errors.AsType[passingError](err); passing {
		err = fmt.Errorf("%w, and %w", errOutOfReach, err)
	}
	return file, cmp.Or(ctx.Err(), err)
}

func (c *client) head(ctx context.Context, revision, name string) (remoteFile, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout(), errSilent)
	defer cancel()
	response, err := c.request(ctx, http.MethodHead, revision, name, 0)
	if network, ok := errors.AsType[*net.OpError](err); ok && network.Op == "dial" && !c.reached {
		// With no network at all, a mistyped folder is reported at once.
		return remoteFile{}, fmt.Errorf("%w, and the hub does not answer: %w", errOutOfReach, err)
	}
	if err != nil {
		return remoteFile{}, passingError{error: fmt.Errorf("the hub does not answer: %w", err)}
	}
	_ = response.Body.Close()
	c.reached = true

	header := response.Header
	etag := strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("Etag")), "W/")
	file := remoteFile{name: name, commit: header.Get("X-Repo-Commit"), etag: strings.Trim(etag, `"`), size: -1}
	if size, err := strconv.ParseInt(header.Get("X-Linked-Size"), 10, 64); err == nil {
		file.size = size
	} else if response.StatusCode == http.StatusOK {
		file.size = response.ContentLength
	}
	switch {
	case response.StatusCode >= 400:
		return file, cmp.Or(busy(response), c.refusal(response))
	case !commitHash.MatchString(file.commit) || !plainETag.MatchString(file.etag):
		return file, fmt.Errorf("%s does not answer as a hub does: its commit is %.50q and its etag %.80q",
			endpoint(), file.commit, etag)
	}
	return file, nil
}

// request follows redirects, and sends the token to the hub alone. A HEAD stops at
// the answer that describes the file, since the storage behind it does not.
func (c *client) request(ctx context.Context, method, revision, name string, from int64) (*http.Response, error) {
	path := url.URL{Path: name}
	address := fmt.Sprintf("%s/%s/resolve/%s/%s", endpoint(), c.id, url.PathEscape(revision), path.EscapedPath())
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "logitless")
	request.Header.Set("Accept-Encoding", "identity") // or sizes would be those of compressed files
	if from > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	}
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
		return fmt.Errorf("%w: the model is gated: accept its terms at %s/%s, and set HF_TOKEN to that account's",
			errDenied, endpoint(), c.id)
	case code == "RevisionNotFound":
		return errors.New("the model has no such branch, tag or commit")
	case code == "RepoNotFound" || status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%w (%s): the name is misspelt, or the model is private or gated and needs a valid HF_TOKEN",
			errDenied, response.Status)
	case status == http.StatusNotFound:
		return errNoFile
	}
	return fmt.Errorf("the hub answers %s", response.Status)
}
