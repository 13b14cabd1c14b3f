package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// The pauses are 1, 2, 4, 8 and 8 seconds, unless the server asks for another.
const (
	maxRetries   = 5
	longestPause = 10 * time.Minute // twice the window of the hub's rate limits
)

var second = time.Second // tests shorten it

// passingError is a failure that may be over at the next try.
type passingError struct {
	error
	pause time.Duration // that the server has asked for, or 0
}

func (e passingError) Unwrap() error { return e.error }

// retry calls try until it succeeds, fails for good, or has failed too often in a row.
// A try that has made headway starts the count again.
func retry(ctx context.Context, try func() (headway bool, err error)) error {
	for failures := 0; ; failures++ {
		headway, err := try()
		if headway {
			failures = 0
		}
		passing, isPassing := errors.AsType[passingError](err)
		switch {
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case !isPassing || failures == maxRetries:
			return err
		case passing.pause > longestPause:
			return fmt.Errorf("%w, and asks for a pause of %v", err, passing.pause)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(max(passing.pause, second<<min(failures, 3))):
		}
	}
}

var busyStatuses = []int{
	http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
	http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
}

// busy returns a passingError if a server cannot answer for now, and otherwise nil.
func busy(response *http.Response) error {
	if !slices.Contains(busyStatuses, response.StatusCode) {
		return nil
	}
	return passingError{fmt.Errorf("the hub answers %s", response.Status), pauseIn(response.Header)}
}

// spentLimit finds the seconds until a limit with no requests left is reset, in `"api";r=0;t=55`.
var spentLimit = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

func pauseIn(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if match := spentLimit.FindStringSubmatch(header.Get("Ratelimit")); match != nil {
		text = match[1]
	}
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		return time.Duration(seconds+1) * second // the server has rounded
	}
	if date, err := http.ParseTime(text); err == nil {
		return time.Until(date) + second
	}
	return 0
}
