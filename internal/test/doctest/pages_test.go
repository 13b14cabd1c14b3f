package doctest

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	fenced  = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	quoted  = regexp.MustCompile("`[^`]*`")
	link    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	dropped = regexp.MustCompile(`[^\pL\pN _-]`) // from a heading, to make its anchor
)

func eachPage(t *testing.T, test func(t *testing.T, page, text string)) {
	pages, err := fs.Glob(os.DirFS(root), "docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	for _, page := range append(pages, "README.md") {
		t.Run(page, func(t *testing.T) { test(t, page, read(t, page)) })
	}
}

// normal puts each line that is not blank between newlines, with single spaces.
func normal(code string) string {
	var text strings.Builder
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			text.WriteString("\n" + strings.Join(words, " ") + "\n")
		}
	}
	return text.String()
}

// isExcerpt reports whether block is part of source. Both are normal.
func isExcerpt(block, source string) bool {
	for part := range strings.SplitSeq(block, "\n// ...\n") {
		var found bool
		if _, source, found = strings.Cut(source, part); !found {
			return false
		}
	}
	return true
}

func TestIsExcerpt(t *testing.T) {
	source := normal("a := 1\n\n\tb :=  2\nc := 3\n")
	for block, want := range map[string]bool{
		"a := 1\nb := 2":         true,
		"a := 1\n// ...\nc := 3": true,
		"a := 1\nc := 3":         false,
		"c := 3\n// ...\na := 1": false,
		"a :=":                   false,
	} {
		require.Equal(t, want, isExcerpt(normal(block), source), block)
	}
}

func TestGoBlocksAreCompiled(t *testing.T) {
	var sources []string
	for _, file := range goFiles(t) {
		sources = append(sources, normal(read(t, file)))
	}
	eachPage(t, func(t *testing.T, _, text string) {
		for _, match := range fenced.FindAllStringSubmatch(text, -1) {
			if language, block := match[1], normal(match[2]); language == "go" {
				found := slices.ContainsFunc(sources, func(source string) bool { return isExcerpt(block, source) })
				assert.True(t, found, "no Go file holds these lines:\n%s", match[2])
			}
		}
	})
}

func TestLinksResolve(t *testing.T) {
	eachPage(t, func(t *testing.T, page, text string) {
		prose := quoted.ReplaceAllString(fenced.ReplaceAllString(text, ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			if strings.Contains(file, ":") {
				continue // a URL
			}
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			_, err := fs.Stat(os.DirFS(root), target)
			if assert.NoError(t, err, "the link to %s", match[1]) && anchor != "" && path.Ext(target) == ".md" {
				assert.Contains(t, anchors(read(t, target)), anchor, "the link to %s", match[1])
			}
		}
	})
}

func anchors(page string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}
