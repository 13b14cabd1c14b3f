package hub_test

import (
	"context"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/hub"
	"github.com/logitless/logitless/internal/test/hubtest"
)

func inCache(pattern string) []string {
	files, _ := filepath.Glob(filepath.Join(os.Getenv("HF_HOME"), "hub", pattern))
	return files
}

func sendHalf(w http.ResponseWriter) {
	_, _ = io.WriteString(w, weights[:len(weights)/2])
	w.(http.Flusher).Flush()
}

func cutOff(w http.ResponseWriter, _ *http.Request) {
	sendHalf(w)
	panic(http.ErrAbortHandler)
}

func status(code int, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if header != nil {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(code)
	}
}

// failAtStorage answers so many downloads of weights with fail, and returns the last Range that was asked for.
func failAtStorage(server *hubtest.Hub, times int64, fail http.HandlerFunc) (lastRange *atomic.Value) {
	var count atomic.Int64
	lastRange = new(atomic.Value)
	server.Intercept(func(w http.ResponseWriter, r *http.Request, atStorage bool) bool {
		if !atStorage {
			return false
		}
		lastRange.Store(r.Header.Get("Range"))
		fails := count.Add(1) <= times
		if fails {
			fail(w, r)
		}
		return fails
	})
	return lastRange
}

func TestDownloadGoesOnAfterAFailure(t *testing.T) {
	silent := func(w http.ResponseWriter, r *http.Request) {
		sendHalf(w)
		<-r.Context().Done()
	}
	for name, c := range map[string]struct {
		times     int64
		fail      http.HandlerFunc
		wantRange string
	}{
		"cut off":       {1, cutOff, "bytes=80000-"},
		"ignores Range": {3, cutOff, "bytes=80000-"},
		"short":         {1, func(w http.ResponseWriter, _ *http.Request) { sendHalf(w) }, "bytes=80000-"},
		"silent":        {1, silent, "bytes=80000-"},
		"busy":          {5, status(503), ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
			lastRange := failAtStorage(start(t), c.times, c.fail)
			requireWeights(t, "org/whole")
			require.Equal(t, c.wantRange, lastRange.Load())
		})
	}
}

func TestHubThatIsBusyAtEveryOtherRequestServes(t *testing.T) {
	var count atomic.Int64
	start(t).Intercept(func(w http.ResponseWriter, r *http.Request, atStorage bool) bool {
		isBusy := !atStorage && count.Add(1)%2 == 1
		if isBusy {
			status(429, "Retry-After", "2")(w, r)
		}
		return isBusy
	})
	requireWeights(t, "org/chat")
	require.Len(t, inCache("*/snapshots/*/*"), 5)
}

func TestFailedDownloadLeavesTheCacheWhole(t *testing.T) {
	for want, fail := range map[string]http.HandlerFunc{
		"cut off after 80000":   cutOff,
		"the hub answers 503":   status(503),
		"refused with 403":      status(403),
		"a pause of 11m40.001s": status(429, "Retry-After", "700000"),
		"a pause of 13m20.001s": status(429, "RateLimit", `"resolvers";r=0;t=800000`),
		"is damaged": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, strings.ToUpper(weights))
		},
	} {
		t.Run(want, func(t *testing.T) {
			server := start(t)
			failAtStorage(server, 100, fail)
			_, err := hub.Model(t.Context(), "org/whole", nil)
			require.ErrorContains(t, err, "model.safetensors: ")
			require.ErrorContains(t, err, want)
			require.Len(t, inCache("*/blobs/*"), 2, "only the config and the tokenizer have arrived")
			require.Len(t, inCache("*/snapshots/*/*"), 2)
			server.Intercept(nil)
			requireWeights(t, "org/whole")
		})
	}
}

func TestSmallFileCutShortWithoutALengthIsCompleted(t *testing.T) {
	var cut atomic.Bool
	start(t).Intercept(func(w http.ResponseWriter, r *http.Request, _ bool) bool {
		switch {
		case path.Base(r.URL.Path) != "tokenizer.json":
			return false
		case r.Method == http.MethodHead:
			w.Header().Set("X-Repo-Commit", hubtest.Commit)
			w.Header().Set("Etag", `"de2423c9d1f20f8f077ffcf5882e68bffaf247a3"`) // git hash-object, of "tokens"
			w.(http.Flusher).Flush()
		case cut.Swap(true):
			return false
		default:
			_, _ = io.WriteString(w, "tok")
		}
		return true
	})
	dir, err := hub.Tokenizer(t.Context(), "org/whole", nil)
	require.NoError(t, err)
	data, err := os.ReadFile(filepath.Join(dir, "tokenizer.json"))
	require.NoError(t, err)
	require.Equal(t, "tokens", string(data))
}

func TestInterruptedDownloadIsRefusedOffline(t *testing.T) {
	for _, last := range []string{"chat_template.jinja", "tokenizer_config.json", "tokenizer.json"} {
		ctx, cancel := context.WithCancel(t.Context())
		start(t).Intercept(func(_ http.ResponseWriter, r *http.Request, _ bool) bool {
			if path.Base(r.URL.Path) == last {
				cancel()
			}
			return false
		})
		_, err := hub.Model(ctx, "org/chat", nil)
		require.ErrorIs(t, err, context.Canceled)
		require.NotErrorIs(t, err, fs.ErrNotExist)
		cancel()

		t.Setenv("HF_HUB_OFFLINE", "1")
		_, err = hub.Model(t.Context(), "org/chat", nil)
		assert.ErrorContains(t, err, last+": it is not in the cache")
		_, err = hub.Tokenizer(t.Context(), "org/chat", nil)
		assert.ErrorContains(t, err, last+": it is not in the cache")
	}

	// Another program may have fetched them in another order.
	start(t)
	requireWeights(t, "org/chat")
	require.NoError(t, os.Remove(inCache("*/snapshots/*/tokenizer_config.json")[0]))
	t.Setenv("HF_HUB_OFFLINE", "1")
	_, err := hub.Model(t.Context(), "org/chat", nil)
	assert.ErrorContains(t, err, "tokenizer_config.json: it is not in the cache")
}

func TestTwoNodesWhoseLocksDoNothingEachWriteADraft(t *testing.T) {
	start(t)
	var overtaken bool
	_, err := hub.Model(t.Context(), "org/whole", func(file string, done, _ int64) {
		if file != "model.safetensors" || done == 0 || overtaken {
			return
		}
		// A second node comes by in the middle, and finds no lock. It fails half way itself.
		overtaken = true
		require.NoError(t, os.RemoveAll(inCache(".locks")[0]))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, _ = hub.Model(ctx, "org/whole", func(string, int64, int64) { cancel() })
	})
	require.NoError(t, err)
	require.True(t, overtaken)
	requireWeights(t, "org/whole")
}
