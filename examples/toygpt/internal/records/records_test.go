package records

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func write(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func readPairs(path string) ([][2]string, error) {
	return Map(path, func(r Record) (pair [2]string, err error) {
		if pair[0], err = r.Text("prompt"); err == nil {
			pair[1], err = r.Text("answer")
		}
		return pair, err
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const first, second = `{"prompt": "1, 2", "answer": "3"}`, `{"prompt": "é\n", "answer": "0.5"}`
	const lines, table = first + "\n" + second + "\n", "prompt,answer\n\"1, 2\",3\n\"é\n\",0.5\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(lines)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean.jsonl":  lines,
		"crlf.jsonl":   strings.ReplaceAll(lines, "\n", "\r\n"),
		"utf16.jsonl":  utf16,
		"blank.jsonl":  "\n" + first + "\n \t\n" + second,
		"joined.jsonl": "\uFEFF" + first + "\n\uFEFF" + second,
		"glued.jsonl":  "\uFEFF" + first + "\uFEFF" + second,
		"pretty.jsonl": strings.NewReplacer("{", "{\n  ", `", `, "\",\n  ", "}", "\n}").Replace(lines),
		"array.json":   "[\n" + first + ",\n" + second + "\n]\n",
		"extra.jsonl":  strings.ReplaceAll(lines, "{", `{"id": [1, {"answer": 2}], `),
		"number.jsonl": strings.NewReplacer(`"3"`, "3.0", `"0.5"`, "5e-1").Replace(lines),
		"case.jsonl":   strings.ReplaceAll(lines, "answer", "Answer"),
		"exact.jsonl":  strings.ReplaceAll(lines, "}", `, "Answer": "no"}`),

		"clean.csv":     table,
		"excel.CSV":     "\uFEFF" + strings.ReplaceAll(table, "\n", "\r\n") + ",\r\n",
		"semicolon.csv": "Prompt; Answer\n1, 2;3\n\"é\n\";0.5",
		"typed.csv":     "prompt, answer\n\"1, 2\", 3\n\"é\n\", \"0.5\"",
		"tabs.tsv":      "prompt\tanswer\n1, 2\t3\n\n\"é\n\"\t0.5",
		"pandas.csv":    ",prompt,answer,\n0,\"1, 2\",3,\n1,\"é\n\",0.5,\n",
		"joined.csv":    strings.Replace(table, "3\n", "3\n\uFEFFprompt,answer\n", 1),
	} {
		pairs, err := readPairs(write(t, name, text))
		assert.NoError(t, err)
		assert.Equal(t, [][2]string{{"1, 2", "3"}, {"é\n", "0.5"}}, pairs, name)
	}
}

func TestBadFilesAreNamedByLine(t *testing.T) {
	const good = `{"prompt": "a", "answer": 1}`
	for _, c := range []struct{ name, text, want string }{
		{"a.jsonl", "\n", " is empty"},
		{"a.json", "[]", " is empty"},
		{"a.jsonl", "\uFEFF" + good + "\n{\"prompt\": \"caf\xe9\"}", ", line 2: not UTF-8 text"},
		{"a.jsonl", good + "\r\n\r\n\x00", ", line 3: not UTF-8 text"},
		{"a.jsonl", good + "\n" + `{"prompt": "a"`, ", line 2: unexpected end of JSON"},
		{"a.jsonl", `{"prompt": "a"` + "\n" + good, ", line 1: the object that starts here is not valid JSON"},
		{"a.json", "\n[" + good + ",", ", line 2: unexpected end of JSON"},
		{"a.json", "[\n" + good + ",\n\n" + `{"prompt": "a"}]`, `, line 4: "answer" is missing; the fields are ["prompt"]`},
		{"a.json", `["a", 1]`, ", line 1: want one JSON object"},
		{"a.json", `{"a": ` + strings.Repeat("[", 1e6), ", line 1: the object that starts here is not valid JSON"},
		{"a.jsonl", `{"prompt": "a", "answer": null}`, `, line 1: "answer" is missing: it is null`},
		{"a.jsonl", `{"prompt": "a", "answer": [1]}`, `, line 1: "answer" is [1], want a string or a number`},
		{"a.jsonl", `{"prompt": "a", "Answer": 1, "ANSWER": 2}`, `, line 1: "answer" could be any of the fields ["ANSWER" "Answer"]`},
		{"a.txt", "prompt,answer\n", ", line 1: want one JSON object for each record, but found \"prompt,answer\"; the name of a table must end in .csv"},
		{"a.csv", "prompt,answer\n\"a\nb\",1\nc,1,200\n", ", line 4: it has 3 cells"},
		{"a.csv", "My tasks\nprompt,answer\n", `, line 2: it has 2 cells, but the first row, which must be the header, names the columns ["My tasks"]`},
		{"a.csv", "prompt,answer,answer\n", `, line 1: two columns are named "answer"`},
		{"a.csv", "prompt,answer\n\"a,1\n", ": parse error on line 2"},
		{"a.parquet", "version https://git-lfs.github.com/spec/v1\n", " is not a whole Parquet file"},
	} {
		_, err := readPairs(write(t, c.name, c.text))
		assert.ErrorContains(t, err, c.name+c.want)
	}
}

func TestAFileBeyondTheLimitIsNotRead(t *testing.T) {
	path := write(t, "huge.jsonl", "")
	require.NoError(t, os.Truncate(path, maxBytes+1))
	_, err := Read(path)
	require.ErrorContains(t, err, "more than 2 GiB")
}

func TestNumbersKeepTheirDigits(t *testing.T) {
	for raw, want := range map[string]string{"9007199254740993": "9007199254740993", "9007199254740993.0": "9007199254740993", "-0.50": "-0.5", "1e2": "100"} {
		got, err := Text("n", json.RawMessage(raw))
		assert.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestParquetFromPyarrow(t *testing.T) {
	records, err := Read("testdata/tasks.parquet")
	require.NoError(t, err)
	require.Len(t, records, 2)
	require.Equal(t, "testdata/tasks.parquet, row 2", records[1].Place)
	for i, want := range []string{
		`{"day":{"DATE":18263},"image":null,"messages":[{"content":"hi","role":"user"}],"price":1.1,"question":"1+1=","real":0.1,"whole":9007199254740993}`,
		`{"day":null,"image":null,"messages":[],"price":-1234567.89,"question":"café\n","real":null,"whole":null}`,
	} {
		got, err := json.Marshal(records[i].Fields)
		require.NoError(t, err)
		require.Equal(t, want, string(got))
	}
}

func TestParquetThatIsCutOffIsRefused(t *testing.T) {
	data, err := os.ReadFile("testdata/tasks.parquet")
	require.NoError(t, err)
	for _, size := range []int{0, 4, len(data) / 2, len(data) - 1} {
		_, err := Read(write(t, "cut.parquet", string(data[:size])))
		assert.ErrorContains(t, err, "cut.parquet is not a whole Parquet file")
	}
}

// FuzzRead requires records that are valid JSON, or an error that names the file.
func FuzzRead(f *testing.F) {
	f.Add("[{\"a\": 1},\r\n{}]\uFEFF{}", false)
	f.Add("a;b\n\"1\n\";2\n", true)
	f.Fuzz(func(t *testing.T, text string, table bool) {
		path := write(t, map[bool]string{false: "a.json", true: "a.csv"}[table], text)
		records, err := Read(path)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		require.NotEmpty(t, records)
		_, err = json.Marshal(records)
		require.NoError(t, err)
	})
}
