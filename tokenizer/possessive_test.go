package tokenizer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPossessiveQuantifiers(t *testing.T) {
	for _, c := range []struct {
		pattern, text string
		want          []string
	}{
		{`a++a|b`, "aab", []string{"b"}},
		{`a?+a`, "a aa", []string{"aa"}},
		{`x[]+a]*+a|y`, "x]+ay", []string{"y"}},
		{`(?:a|(b))++c`, "abbc", []string{"abbc"}},
		{`-(ab)*+a`, "-ababa -ab", []string{"-ababa"}},
		{`\p{L}++\p{Ll}|\x41++`, "abAA", []string{"AA"}},
		{`\++|\\++|[*+]+`, `++\\*+`, []string{"++", `\\`, "*+"}},
		{`a+?|b{2}`, "aabbb", []string{"a", "a", "bb"}},
		{`\d{1,3}+`, "12345", []string{"12345"}}, // as in Oniguruma
	} {
		find, err := findRegexp(c.pattern)
		require.NoError(t, err)
		matches, err := find(c.text)
		require.NoError(t, err)
		var got []string
		for _, m := range matches {
			got = append(got, c.text[m[0]:m[1]])
		}
		assert.Equal(t, c.want, got, c.pattern)
	}
}
