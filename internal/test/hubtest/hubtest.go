// Package hubtest serves models on loopback as the Hugging Face hub does.
package hubtest

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Commit is the one commit of every model, and the head of its branch main.
const Commit = "0123456789abcdef0123456789abcdef01234567"

// Hub is a hub with a second server, its storage, to which it redirects for weights.
type Hub struct {
	server, storage *httptest.Server
	models          map[string]fs.FS
	mu              sync.Mutex
	downloads       []string
	interceptor     Interceptor
}

// Interceptor sees each request first, and reports whether it has answered.
type Interceptor func(w http.ResponseWriter, r *http.Request, atStorage bool) bool

// Start serves models by their names, and points the process at them with an empty cache.
func Start(t *testing.T, models map[string]fs.FS) *Hub {
	h := &Hub{models: models}
	start := func(atStorage bool) *httptest.Server {
		return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.serve(w, r, atStorage)
		}))
	}
	h.server = start(false)
	h.storage = start(true)
	t.Cleanup(h.Close)
	t.Setenv("HF_ENDPOINT", h.server.URL)
	t.Setenv("HF_HOME", t.TempDir())
	for _, variable := range []string{
		"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
		"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
	} {
		t.Setenv(variable, "")
	}
	return h
}

// Intercept sets the interceptor of later requests, or with nil removes it.
func (h *Hub) Intercept(i Interceptor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.interceptor = i
}

// Close stops both servers.
func (h *Hub) Close() {
	h.server.Close()
	h.storage.Close()
}

// Downloads returns the names of the files sent since the last call, sorted.
func (h *Hub) Downloads() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	names := slices.Sorted(slices.Values(h.downloads))
	h.downloads = nil
	return names
}

func (h *Hub) serve(w http.ResponseWriter, r *http.Request, atStorage bool) {
	h.mu.Lock()
	intercept := h.interceptor
	h.mu.Unlock()
	if intercept != nil && intercept(w, r, atStorage) {
		return
	}
	id, rest, _ := strings.Cut(r.URL.Path[1:], "/resolve/")
	revision, name, _ := strings.Cut(rest, "/")
	switch {
	case h.models[id] == nil:
		Refuse(w, http.StatusUnauthorized, "RepoNotFound")
		return
	case revision != "main" && revision != Commit:
		Refuse(w, http.StatusNotFound, "RevisionNotFound")
		return
	}
	w.Header().Set("X-Repo-Commit", Commit)
	data, err := fs.ReadFile(h.models[id], name)
	etag := fmt.Sprintf("%x", sha256.Sum256(data))
	switch {
	case err != nil:
		Refuse(w, http.StatusNotFound, "EntryNotFound")
	case path.Ext(name) == ".safetensors" && !atStorage:
		w.Header().Set("X-Linked-Etag", strconv.Quote(etag))
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(data)))
		http.Redirect(w, r, h.storage.URL+r.URL.Path, http.StatusFound)
	default:
		gitName := sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data))
		w.Header().Set("Etag", fmt.Sprintf(`"%x"`, gitName))
		if r.Method == http.MethodGet {
			h.mu.Lock()
			h.downloads = append(h.downloads, name)
			h.mu.Unlock()
		}
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
	}
}

// Refuse answers with one of the hub's error codes.
func Refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}
