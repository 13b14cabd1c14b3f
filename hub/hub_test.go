package hub_test

import (
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/hub"
	"github.com/logitless/logitless/internal/test/hubtest"
)

const toolTemplate = "additional_chat_templates/tool_use.jinja"

var weights = strings.Repeat("weights ", 20_000)

func folder(files ...string) fs.FS {
	folder := fstest.MapFS{}
	for i := 0; i < len(files); i += 2 {
		folder[files[i]] = &fstest.MapFile{Data: []byte(files[i+1])}
	}
	return folder
}

func start(t *testing.T) *hubtest.Hub {
	index := func(second string) string {
		return `{"weight_map": {"a": "1.safetensors", "b": "` + second + `", "c": "1.safetensors"}}`
	}
	return hubtest.Start(t, map[string]fs.FS{
		"org/whole": folder("config.json", "{}", "model.safetensors", weights, "tokenizer.json", "tokens",
			"pytorch_model.bin", "x"),
		"shards": folder("config.json", "{}", "model.safetensors.index.json",
			index("2.safetensors"), "1.safetensors", "1", "2.safetensors", "2"),
		"org/holed": folder("config.json", "{}", "model.safetensors.index.json",
			index("2.safetensors"), "1.safetensors", "1"),
		"org/astray":  folder("config.json", "{}", "model.safetensors.index.json", index("../2.safetensors")),
		"org/pickled": folder("config.json", "{}", "pytorch_model.bin", "x"),
		"org/adapter": folder("adapter_config.json",
			`{"base_model_name_or_path": "org/whole"}`, "adapter_model.safetensors", "lora"),
		"org/both": folder("adapter_config.json", `{"base_model_name_or_path": "org/whole"}`,
			"adapter_model.safetensors", "lora", "config.json", "{}"),
		"org/chat": folder("config.json", "{}", "model.safetensors", weights, "tokenizer.json", "tokens",
			"tokenizer_config.json", "{}", "chat_template.jinja", "turns"),
		"org/tools": folder("tokenizer.json", "tokens", toolTemplate, "tools"),
		"org/orphan": folder("adapter_config.json",
			`{"base_model_name_or_path": "org/gone"}`, "adapter_model.safetensors", "lora"),
	})
}

func requireWeights(t *testing.T, name string) {
	dir, err := hub.Model(t.Context(), name, nil)
	require.NoError(t, err)
	data, err := os.ReadFile(filepath.Join(dir, "model.safetensors"))
	require.NoError(t, err)
	require.True(t, weights == string(data), "the weights differ")
}

func TestOnlyTheFilesNeededAreDownloadedAndOnlyOnce(t *testing.T) {
	server := start(t)
	dir, err := hub.Tokenizer(t.Context(), "org/whole", nil)
	require.NoError(t, err)
	require.Equal(t, filepath.Join(os.Getenv("HF_HOME"), "hub", "models--org--whole", "snapshots", hubtest.Commit), dir)
	require.Equal(t, []string{"config.json", "tokenizer.json"}, server.Downloads())

	var seen []int64
	_, err = hub.Model(t.Context(), "org/whole", func(file string, done, total int64) {
		assert.Equal(t, "model.safetensors", file)
		assert.EqualValues(t, len(weights), total)
		seen = append(seen, done)
	})
	require.NoError(t, err)
	require.IsIncreasing(t, seen)
	require.Equal(t, []int64{0, int64(len(weights))}, []int64{seen[0], seen[len(seen)-1]})
	require.Equal(t, []string{"model.safetensors"}, server.Downloads())

	_, err = hub.Model(t.Context(), "shards@main", nil)
	require.NoError(t, err)
	require.Equal(t, []string{"1.safetensors", "2.safetensors", "config.json", "model.safetensors.index.json"},
		server.Downloads())

	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ bool) bool {
		t.Error("a cached model asked for", r.URL)
		return false
	})
	requireWeights(t, "org/whole")
	requireWeights(t, "org/whole@"+hubtest.Commit)
}

func TestFileInASubfolderIsLinked(t *testing.T) {
	start(t)
	dir, err := hub.Tokenizer(t.Context(), "org/tools", nil)
	require.NoError(t, err)
	data, err := os.ReadFile(filepath.Join(dir, toolTemplate))
	require.NoError(t, err)
	require.Equal(t, "tools", string(data))
}

func TestAdapterBringsItsBase(t *testing.T) {
	server := start(t)
	dir, err := hub.Tokenizer(t.Context(), "org/adapter", nil)
	require.NoError(t, err)
	require.FileExists(t, filepath.Join(dir, "tokenizer.json"))
	require.Equal(t, []string{"adapter_config.json", "config.json", "tokenizer.json"}, server.Downloads())
	dir, err = hub.Model(t.Context(), "org/adapter", nil)
	require.NoError(t, err)
	require.FileExists(t, filepath.Join(dir, "adapter_model.safetensors"))
	require.Equal(t, []string{"adapter_model.safetensors", "model.safetensors"}, server.Downloads())
}

func TestAdapterThatHasAConfigIsAnAdapter(t *testing.T) {
	start(t)
	dir, err := hub.Model(t.Context(), "org/both", nil)
	require.NoError(t, err)
	require.FileExists(t, filepath.Join(dir, "adapter_model.safetensors"))
}

func TestCachedModelNeedsNoHub(t *testing.T) {
	server := start(t)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	requireWeights(t, "org/chat")
	// Other programs do not record every file that a model lacks.
	require.NoError(t, os.RemoveAll(filepath.Join(os.Getenv("HF_HUB_CACHE"), "models--org--chat", ".no_exist")))
	requireOnlyTheCache := func(cause string) {
		requireWeights(t, "org/chat")
		_, err := hub.Tokenizer(t.Context(), "org/chat", nil)
		require.NoError(t, err)
		_, err = hub.Model(t.Context(), "shards", nil)
		require.ErrorContains(t, err, "config.json: it is not in the cache, and "+cause)
	}
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ bool) bool {
		t.Error("offline, it asked for", r.URL)
		return false
	})
	for _, variable := range []string{"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"} {
		t.Setenv(variable, "1")
		requireOnlyTheCache("HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set")
		t.Setenv(variable, "")
	}
	server.Intercept(func(w http.ResponseWriter, _ *http.Request, _ bool) bool {
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	})
	requireOnlyTheCache("the hub answers 429")
	server.Intercept(func(http.ResponseWriter, *http.Request, bool) bool { panic(http.ErrAbortHandler) })
	requireOnlyTheCache("the hub does not answer")
	server.Intercept(func(w http.ResponseWriter, _ *http.Request, _ bool) bool {
		hubtest.Refuse(w, http.StatusUnauthorized, "GatedRepo")
		return true
	})
	requireWeights(t, "org/chat")
}

func TestCacheIsWherePythonHasIt(t *testing.T) {
	start(t)
	root := t.TempDir()
	t.Setenv("SCRATCH", root)
	for _, c := range []struct{ variable, value, want string }{
		{"HF_HOME", "$SCRATCH/$NOT_SET", "$NOT_SET/hub"},
		{"HUGGINGFACE_HUB_CACHE", "${SCRATCH}/older", "older"},
		{"HF_HUB_CACHE", "$SCRATCH/newer", "newer"},
	} {
		t.Setenv(c.variable, c.value)
		requireWeights(t, "org/whole")
		require.DirExists(t, filepath.Join(root, c.want, "models--org--whole"))
	}
}

func TestNamesThatCannotBeHadAreExplained(t *testing.T) {
	start(t)
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("runs", 0o700))
	for name, want := range map[string]string{
		"org/wholly":       "the name is misspelt",
		"org/whole@v2":     "no such branch",
		"org/holed":        "no such file: 2.safetensors",
		"org/astray":       `the shard "../2.safetensors"`,
		"org/pickled":      "pickles",
		"org/orphan":       "the base model that adapter_config.json names",
		"runs/typo":        "runs is a folder here",
		"./org/whole":      "stat ./org/whole",
		"org/whole@../../": "stat org/whole@",
	} {
		_, err := hub.Model(t.Context(), name, nil)
		assert.ErrorContains(t, err, want)
		assert.ErrorIs(t, err, fs.ErrNotExist)
	}
}

func TestTokenOpensAGatedModelAndGoesToTheHubAlone(t *testing.T) {
	start(t).Intercept(func(w http.ResponseWriter, r *http.Request, atStorage bool) bool {
		authorization := r.Header.Get("Authorization")
		if atStorage {
			assert.Empty(t, authorization)
		} else if authorization != "Bearer open" {
			hubtest.Refuse(w, http.StatusUnauthorized, "GatedRepo")
			return true
		}
		return false
	})
	_, err := hub.Model(t.Context(), "org/whole", nil)
	require.ErrorContains(t, err, "the model is gated")

	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("open\n"), 0o600))
	requireWeights(t, "org/whole")
	t.Setenv("HF_TOKEN", "expired")
	_, err = hub.Model(t.Context(), "shards", nil)
	require.ErrorContains(t, err, "the model is gated")
}

func TestTokenIsSentOnlyIfItMayBe(t *testing.T) {
	var sent string
	start(t).Intercept(func(_ http.ResponseWriter, r *http.Request, _ bool) bool {
		sent = r.Header.Get("Authorization")
		return false
	})
	t.Setenv("HUGGING_FACE_HUB_TOKEN", "older")
	_, err := hub.Config(t.Context(), "shards", nil)
	require.NoError(t, err)
	require.Equal(t, "Bearer older", sent)

	t.Setenv("HF_TOKEN", "secret")
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
	_, err = hub.Config(t.Context(), "org/whole", nil)
	require.NoError(t, err)
	require.Empty(t, sent)
}

func TestServerThatIsNoHubIsRefused(t *testing.T) {
	start(t).Intercept(func(w http.ResponseWriter, _ *http.Request, _ bool) bool {
		_, _ = io.WriteString(w, "<html>Sign in to this network</html>")
		return true
	})
	_, err := hub.Model(t.Context(), "org/whole", nil)
	require.ErrorContains(t, err, "does not answer as a hub does")
}

func TestCallersThatStartTogetherShareOneDownload(t *testing.T) {
	server := start(t)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			_, err := hub.Model(t.Context(), "org/whole", nil)
			assert.NoError(t, err)
		})
	}
	callers.Wait()
	requireWeights(t, "org/whole")
	require.Equal(t, []string{"config.json", "model.safetensors", "tokenizer.json"}, server.Downloads())
}
