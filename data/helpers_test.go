package data_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/train"
)

const (
	byteLevel     = "../tokenizer/testdata/bytelevel"
	sentencePiece = "../tokenizer/testdata/sentencepiece"
)

// brief is a template that writes all parts of a chat, in few characters.
const brief = `{% if tools %}{{ tools | tojson }}{% endif %}{{ note }}
{%- for m in messages %}{{ m.role[0] }}:
{%- if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content or '' }}
{%- for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{%- endfor %}{% if add_generation_prompt %}a:{% endif %}`

func write(t testing.TB, name, text string) string {
	return writeIn(t, t.TempDir(), name, text)
}

func writeIn(t testing.TB, dir, name, text string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// encoderOf gives a small tokenizer another template.
func encoderOf(t testing.TB, base, template string) data.Encoder {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(base)))
	writeIn(t, dir, "chat_template.jinja", template)
	tok, err := tokenizer.Load(dir)
	require.NoError(t, err)
	return data.Encoder{Tokenizer: tok, Model: nn.Config{Vocab: tok.Size(), Context: 300}}
}

func rowsOf(objects ...string) data.Rows {
	raw := make([]json.RawMessage, len(objects))
	for i, object := range objects {
		raw[i] = json.RawMessage(object)
	}
	return data.Objects("rows", raw...)
}

// taught returns a line for each sequence, with its trained parts between « and ».
func taught(t testing.TB, e data.Encoder, rows data.Rows) string {
	t.Helper()
	examples, err := e.Examples(rows)
	require.NoError(t, err)
	var lines []string
	for i := range examples.Len() {
		item, err := examples.Item(i)
		require.NoError(t, err)
		for _, example := range item {
			lines = append(lines, marked(e.Tokenizer, example))
		}
	}
	return strings.Join(lines, "\n")
}

func marked(tok *tokenizer.Tokenizer, example train.Example) (text string) {
	stream := tok.NewStream(nil)
	for i, id := range example.IDs {
		if example.Mask[i] {
			text += "«" + stream.Next(id) + "»"
		} else {
			text += stream.Next(id)
		}
	}
	return strings.NewReplacer("»«", "", "<|im_end|>", "|").Replace(text)
}
