package template

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// tool is TOOL of ../../testdata/reference.py.
const tool = `{"type": "function", "function": {"name": "add",
	"description": "Adds <two> numbers & rounds à la \"banker\"",
	"parameters": {"type": "object", "properties": {"y": {}, "x": {"min": 1e-7}}}}}`

func render(t testing.TB, source string) (string, error) {
	value, err := ValueOf(json.RawMessage(tool), func(s string) string { return s })
	require.NoError(t, err)
	compiled, err := Compile(source)
	if err != nil {
		return "", err
	}
	return compiled.Render(map[string]Value{"tool": value})
}

func readCases(t testing.TB) (cases []struct{ Source, Text string }) {
	data, err := os.ReadFile("testdata/jinja.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &cases))
	require.NotEmpty(t, cases)
	return cases
}

func shortenTimeLimit(t testing.TB) {
	usual := timeLimit
	timeLimit = 100 * time.Millisecond
	t.Cleanup(func() { timeLimit = usual })
}

func TestTextMatchesTransformers(t *testing.T) {
	for _, c := range readCases(t) {
		text, err := render(t, c.Source)
		assert.NoError(t, err, c.Source)
		assert.Equal(t, c.Text, text, c.Source)
	}
}

func TestEndlessLoopIsStopped(t *testing.T) {
	shortenTimeLimit(t)
	for _, source := range []string{
		strings.Repeat("{% for i in range(99999) %}", 3) + strings.Repeat("{% endfor %}", 3),
		"{% set s = 'x' * 9999 %}" + strings.Repeat("{%for c in s%}", 3) + strings.Repeat("{%endfor%}", 3),
		"{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
	} {
		_, err := render(t, source)
		assert.ErrorContains(t, err, "did not end within", source)
	}
}

var faulty = [][2]string{
	{"{{ raise_exception('no system role') }}", "it raised: no system role"},
	{"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "more than 64 deep"},
	{"{% macro f(a=f()) %}{% endmacro %}{{ f() }}", "a call in the parameters"},
	{"{% macro f(a, s) %}{{ f(a, s + s) }}{% endmacro %}{{ f(1, 'x') }}", "builds a value of more than"},
	{"{% for i in range(1000000000000) %}{% endfor %}", "more than 100000 items"},
	{"{% for i in range(0, 9, 0) %}{% endfor %}", "a step other than 0"},
	{"{% set s = 'x' * 9999999 %}{% for i in range(99) %}{{ s }}{% endfor %}", "writes more than"},
	{
		"{% set n = namespace(s='x') %}{% for i in range(99) %}{% set n.s = n.s + n.s %}{% endfor %}",
		"builds a value of more than",
	},
	{
		"{% set n = namespace(l=[]) %}{% for i in range(99) %}{% set n.l = [n.l, n.l] %}{% endfor %}{{ n }}",
		"builds a value of more than",
	},
	{"{% set n = namespace() %}{% set n.n = n %}{{ n }}", "64 levels"},
	{"{% set l = [] %}{{ l.append(l) }}{{ l }}", "may not change a list"},
	{"{{ ['a'] | map('upper') }}", "map is supported only"},
	{"{{ 'x' * -1 }}", "negative"},
	{"{{ missing | tojson }}", "undefined"},
	{"{{ 1 | nothing }}", `unknown filter "nothing"`},
	{"{% set __turn = dict %}", "__turn is not allowed"},
	{"{% set a, b = 1, 2 %}", "one name"},
	{"\n\n{% include 'secret' %}", `line 3: unknown statement "include"`},
	{"a\n{{ 'b\n' }}\n{{ 1 + }}", "line 4"},
	{"\n{{ 'a }}", "line 2: the tag is malformed or not closed"},
	{"{% if true", "not closed"},
	{"{# a", "comment is not closed"},
	{"{% raw %}", "raw block is not closed"},
	{"{% if true %}", "unclosed"},
	{"{% if 1 %}{% endfor %}", "endfor ends no open block"},
}

func TestFaultsAreErrors(t *testing.T) {
	cases := map[string]string{
		"{{ " + strings.Repeat("(", 99999): "more than 1000 tokens",
		strings.Repeat("{% if 1 %}", 9999): "nested more than 64 deep",
		strings.Repeat("a", MaxBytes+1):    "at most 1048576",
	}
	for _, fault := range faulty {
		cases[fault[0]] = fault[1]
	}
	const large = "{% set s = 'x' * 60000000 %}"
	cases[large+"{% set a = s %}{% set b = s %}{% set c = s %}{% set d = s %}"] = "more than 256 MiB together"
	cases[large+"{% macro f() %}{% set a = s %}{{ f() }}{% endmacro %}{{ f() }}"] = "more than 256 MiB together"
	for source, want := range cases {
		_, err := render(t, source)
		assert.ErrorContains(t, err, want, "%.100s", source)
	}
}

func TestAVariableThatIsReplacedCountsOnce(t *testing.T) {
	text, err := render(t, `{% set s = 'x' * 60000000 %}{% macro f(a) %}{% set b = a %}{% endmacro -%}
		{% for i in range(9) %}{% set c = s %}{{ f(c) }}{{ i }}{% endfor %}`)
	require.NoError(t, err)
	assert.Equal(t, "012345678", text)
}

func FuzzRender(f *testing.F) {
	shortenTimeLimit(f)
	for _, c := range readCases(f) {
		f.Add(c.Source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		if text, err := render(t, source); err != nil {
			assert.Empty(t, text)
		} else if !strings.Contains(source, "{") {
			assert.Equal(t, Canonical(source), text)
		}
	})
}
