package install_test

import (
	"archive/zip"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	module  = "github.com/logitless/logitless"
	version = "v0.1.0"
)

var checkout, _ = filepath.Abs("../../..") // a failure shows when it is read

// run returns the output of a command in dir, without cgo.
func run(t *testing.T, dir string, env []string, command ...string) string {
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off"), env...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v:\n%s", command, output)
	return strings.TrimSpace(string(output))
}

// readmeProgram writes the README's program to a new folder, and returns what its comment says it prints.
func readmeProgram(t *testing.T) (dir, prints string) {
	readme, err := os.ReadFile(filepath.Join(checkout, "README.md"))
	require.NoError(t, err)
	match := regexp.MustCompile("(?s)```go\r?\n(package main.*?// (loss [0-9.]+).*?)```").FindSubmatch(readme)
	require.NotNil(t, match)
	dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), match[1], 0o600))
	return dir, string(match[2])
}

func TestReadmeProgram(t *testing.T) {
	if testing.Short() {
		t.Skip("builds a program")
	}
	dir, prints := readmeProgram(t)
	require.Equal(t, prints, run(t, checkout, nil, "go", "run", filepath.Join(dir, "main.go")))
}

// eachRoute runs test with the settings under which the go command finds the
// module in a git repository, and in a file proxy.
func eachRoute(t *testing.T, test func(t *testing.T, env []string)) {
	if os.Getenv("LOGITLESS_LONG") == "" {
		t.Skip("set LOGITLESS_LONG=1 to fetch and build the module as a user does")
	}
	files := strings.Split(run(t, checkout, nil, "git", "ls-files", "--cached", "--others", "--exclude-standard"), "\n")
	// Dependencies come from the usual cache where they can, but our made-up version must stay out of it.
	downloads := "file://" + filepath.ToSlash(filepath.Join(run(t, checkout, nil, "go", "env", "GOMODCACHE"),
		"cache", "download"))
	proxies := downloads + "," + run(t, checkout, nil, "go", "env", "GOPROXY")
	cache := t.TempDir()
	settings := func(more ...string) []string {
		for _, stale := range []string{"github.com/logitless", "cache/download/github.com/logitless"} {
			require.NoError(t, os.RemoveAll(filepath.Join(cache, stale)))
		}
		// With -trimpath, what has been compiled from another module cache serves here too.
		return append(more, "GOMODCACHE="+cache, "GOFLAGS=-modcacherw -trimpath", "GONOSUMDB="+module)
	}

	t.Run("git", func(t *testing.T) {
		repo := t.TempDir()
		eachFile(t, files, func(name string, data []byte) {
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(repo, name)), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(repo, name), data, 0o600))
		})
		for _, command := range []string{
			"init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test", "tag " + version,
		} {
			run(t, repo, nil, append([]string{"git"}, strings.Fields(command)...)...)
		}
		test(t, settings("GOPROXY="+proxies, "GONOPROXY="+module, "GIT_ALLOW_PROTOCOL=file",
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+filepath.ToSlash(repo)+".insteadOf",
			"GIT_CONFIG_VALUE_0=https://"+module))
	})
	t.Run("proxy", func(t *testing.T) {
		test(t, settings("GOPROXY=file://"+filepath.ToSlash(fileProxy(t, files))+","+proxies))
	})
}

func eachFile(t *testing.T, names []string, do func(name string, data []byte)) {
	for _, name := range names {
		data, err := fs.ReadFile(os.DirFS(checkout), name)
		require.NoError(t, err)
		do(name, data)
	}
}

// fileProxy returns a folder that serves the module's zip.
func fileProxy(t *testing.T, files []string) string {
	root := t.TempDir()
	dir := filepath.Join(root, module, "@v")
	require.NoError(t, os.MkdirAll(dir, 0o700))
	write := func(name string, data []byte) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	var zipped strings.Builder
	archive := zip.NewWriter(&zipped)
	eachFile(t, files, func(name string, data []byte) {
		if name == "go.mod" {
			write(version+".mod", data)
		}
		if strings.Contains(name, "/_asm/") { // a module of its own
			return
		}
		w, err := archive.Create(module + "@" + version + "/" + name)
		require.NoError(t, err)
		_, err = w.Write(data)
		require.NoError(t, err)
	})
	require.NoError(t, archive.Close())
	write(version+".zip", []byte(zipped.String()))
	write(version+".info", []byte(`{"Version":"`+version+`"}`))
	write("list", []byte(version+"\n"))
	return root
}

func TestFromOutside(t *testing.T) {
	eachRoute(t, func(t *testing.T, env []string) {
		dir, prints := readmeProgram(t)
		run(t, dir, append(env, "GOBIN="+dir), "go", "install", module+"/examples/toygpt@"+version)
		require.Regexp(t, `held-out reward: [\d.]+ -> [\d.]+$`,
			run(t, dir, nil, filepath.Join(dir, "toygpt"), "-steps", "20"))

		run(t, dir, env, "go", "mod", "init", "example")
		run(t, dir, env, "go", "get", module+"/ops@"+version)
		require.Equal(t, prints, run(t, dir, env, "go", "run", "."))
	})
}
