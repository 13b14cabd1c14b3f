package pyliteral_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/pyliteral"
)

func TestValue(t *testing.T) {
	for text, want := range map[string]string{
		`{'z': (1, -2.5e-07,), "a": [None, True, nan]}`: `{"z":[1,-2.5e-07],"a":[null,true,null]}`,
		`' a\'"\n\\ \xe9\u6cb3\U0001f642\d '`:           `" a'\"\n\\ é河🙂\\d "`,
		`"'\"\'"`:                                       `"'\"'"`,
		"array(['a' 'b'],\n dtype=object)":              `["a","b"]`,
	} {
		got, err := pyliteral.Value(text)
		assert.NoError(t, err)
		assert.Equal(t, want, string(got))
	}
	for _, text := range []string{"", "[1", "'a", `'a\`, "[007]", "[1-2]", "{1: 2}", "open('a')", "[1] 2", "[..., 1]"} {
		_, err := pyliteral.Value(text)
		assert.ErrorContains(t, err, "not a Python value", text)
	}
	_, err := pyliteral.Value(strings.Repeat("[", 1e6))
	assert.ErrorContains(t, err, "nested more than 64 deep")
}

func TestCalls(t *testing.T) {
	for _, text := range []string{"[a.b(x=1, y='2'), c()]", "a.b(x = 1, y=\"2\")\nc()"} {
		calls, err := pyliteral.Calls(text)
		require.NoError(t, err)
		require.Len(t, calls, 2)
		assert.Equal(t, `a.b{"x":1,"y":"2"}`, calls[0].Name+string(calls[0].Arguments.JSON()))
		assert.Equal(t, "c{}", calls[1].Name+string(calls[1].Arguments.JSON()))
	}
}
