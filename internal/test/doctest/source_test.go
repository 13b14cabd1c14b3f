package doctest

import (
	"go/doc"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../../.."

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join(root, path))
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// goFiles returns the paths, from the root, of the files that the go command compiles.
func goFiles(t *testing.T) (paths []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == ".":
			return err
		case entry.IsDir() && (strings.ContainsAny(entry.Name()[:1], "._") || entry.Name() == "testdata" || path == "build"):
			return fs.SkipDir
		case strings.HasSuffix(path, ".go"):
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

// needDevices are the packages whose Examples cannot run without a GPU.
var needDevices = []string{"ops/cuda", "dist/nccl"}

func TestEveryPublicPackageHasAnExample(t *testing.T) {
	public, examples := map[string]bool{}, map[string][]*doc.Example{}
	for _, path := range goFiles(t) {
		dir := filepath.ToSlash(filepath.Dir(path))
		if slices.Contains(strings.Split(dir, "/"), "internal") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, read(t, path),
			parser.ParseComments|parser.SkipObjectResolution)
		require.NoError(t, err)
		if strings.HasSuffix(path, "_test.go") {
			examples[dir] = append(examples[dir], doc.Examples(file)...)
		} else if file.Name.Name != "main" {
			public[dir] = true
		}
	}
	require.Contains(t, public, "ops")
	for dir := range public {
		runs := func(e *doc.Example) bool { return e.Output != "" || slices.Contains(needDevices, dir) }
		assert.True(t, slices.ContainsFunc(examples[dir], runs), "package %s has no Example with an output", dir)
	}
}
