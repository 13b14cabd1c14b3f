package data_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/logitless/logitless/data"
)

func readPairs(paths ...string) ([][2]string, error) {
	return data.Map(data.Read(paths...), func(r data.Row) (pair [2]string, err error) {
		pair[0], err = r.Text("prompt")
		if err == nil {
			pair[1], err = r.Text("answer")
		}
		return pair, err
	})
}

func gzipped(t testing.TB, text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packed.String()
}

const (
	first, second = `{"prompt": "1, 2", "answer": "3"}`, `{"prompt": "é\n", "answer": "0.5"}`
	lines         = first + "\n" + second + "\n"
	table         = "prompt,answer\n\"1, 2\",3\n\"é\n\",0.5\n"
)

var pairs = [][2]string{{"1, 2", "3"}, {"é\n", "0.5"}}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(lines)
	require.NoError(t, err)
	zstandard, err := zstd.NewWriter(nil)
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
		"extra.jsonl":  strings.ReplaceAll(lines, "{", `{"id": [1, {"answer": "}\\\"\\"}], `),
		"nan.jsonl":    strings.ReplaceAll(lines, "{", `{"score": [NaN, -Infinity, Infinity], `),
		"number.jsonl": strings.NewReplacer(`"3"`, "3.0", `"0.5"`, "5e-1").Replace(lines),
		"case.jsonl":   strings.ReplaceAll(lines, "answer", "Answer"),
		"exact.jsonl":  strings.ReplaceAll(lines, "}", `, "Answer": "no"}`),
		"a.jsonl.gz":   gzipped(t, lines),
		"a.csv.zst":    string(zstandard.EncodeAll([]byte(table), nil)),

		"clean.csv":     table,
		"excel.CSV":     "\uFEFF" + strings.ReplaceAll(table, "\n", "\r\n") + ",\r\n",
		"semicolon.csv": "Prompt; Answer\n1, 2;3\n\"é\n\";0.5",
		"typed.csv":     "prompt, answer\n\"1, 2\", 3\n\"é\n\", \"0.5\"",
		"tabs.tsv":      "prompt\tanswer\n1, 2\t3\n\n\"é\n\"\t0.5",
		"commas.tsv":    "prompt\tanswer\ta, b, c, d\n1, 2\t3\t\n\"é\n\"\t0.5\t",
		"pandas.csv":    ",prompt,answer,\n0,\"1, 2\",3,\n1,\"é\n\",0.5,\n",
		"joined.csv":    strings.Replace(table, "3\n", "3\n\uFEFFprompt,answer\n", 1),
		"title.csv":     "My tasks,\n,\n" + table,
	} {
		got, err := readPairs(write(t, name, text))
		assert.NoError(t, err, name)
		assert.Equal(t, pairs, got, name)
	}
}

func TestATableOfOneColumnHasNoTitle(t *testing.T) {
	for _, text := range []string{
		"text\n\"a, b\"\nc; d\n", ",text\n0,\"a, b\"\n1,c; d\n", "\ttext\n0\ta, b\n1\tc; d\n",
	} {
		rows := data.Read(write(t, "a.csv", text))
		got, err := data.Map(rows, func(r data.Row) (string, error) { return r.Text("text") })
		assert.NoError(t, err)
		assert.Equal(t, []string{"a, b", "c; d"}, got)
	}
}

func TestBareQuotesStayText(t *testing.T) {
	want := [][2]string{{`a 12" ruler`, "1"}, {`"Hi," he said`, "2"}, {`"open`, "3"}, {`closed"`, "4"}, {"a", `"`}}
	text := "prompt\tanswer\n"
	for _, pair := range want {
		text += pair[0] + "\t" + pair[1] + "\n"
	}
	got, err := readPairs(write(t, "a.tsv", text))
	require.NoError(t, err)
	assert.Equal(t, want, got)

	got, err = readPairs(write(t, "a.tsv", "prompt\tanswer\nf\t\"def f():\n\treturn \"\"a\"\"\"\n"))
	require.NoError(t, err)
	assert.Equal(t, [][2]string{{"f", "def f():\n\treturn \"a\""}}, got)
}

func TestShardsAndStandardInput(t *testing.T) {
	dir := t.TempDir()
	shards := []string{
		writeIn(t, dir, "a/train-0.jsonl", first),
		writeIn(t, dir, "a/train-1.json.gz", gzipped(t, second)),
	}
	for _, name := range []string{"README.md", "dataset_info.json", ".cache/a.json", "a/plot.png"} {
		writeIn(t, dir, name, "{}")
	}
	for _, paths := range [][]string{shards, {dir}} {
		got, err := readPairs(paths...)
		assert.NoError(t, err)
		assert.Equal(t, pairs, got)
	}
	writeIn(t, dir, "a/test-0.jsonl", first)
	_, err := readPairs(dir)
	assert.ErrorContains(t, err, "several splits, such as a/train-0.jsonl and a/test-0.jsonl")
	_, err = readPairs(t.TempDir())
	assert.ErrorContains(t, err, "holds no file of data")

	for _, text := range []string{lines, table} {
		setStdin(t, text)
		got, err := readPairs("-")
		assert.NoError(t, err)
		assert.Equal(t, pairs, got)
	}
}

func setStdin(t *testing.T, text string) {
	file, err := os.Open(write(t, "input", text))
	require.NoError(t, err)
	usual := os.Stdin
	os.Stdin = file
	t.Cleanup(func() {
		os.Stdin = usual
		assert.NoError(t, file.Close())
	})
}

func TestBadFilesAreNamedByLine(t *testing.T) {
	const good = `{"prompt": "a", "answer": 1}`
	packed := gzipped(t, lines)
	for _, c := range []struct{ name, text, want string }{
		{"a.jsonl", "\n", " is empty"},
		{"a.json", "[]", " is empty"},
		{"a.csv", "prompt,answer\n", " is empty"},
		{"a.jsonl", "\uFEFF" + good + "\n{\"prompt\": \"caf\xe9\"}", ", line 2: not UTF-8 text"},
		{"a.jsonl", good + "\r\n\r\n\x00", ", line 3: not UTF-8 text"},
		{"a.csv", "prompt,answer\n\"a\n\xe9\",1", ", line 3: not UTF-8 text"},
		{"a.jsonl", good + "\n" + `{"prompt": "a"`, ", line 2: unexpected end of JSON"},
		{"a.jsonl", `{"prompt": "a"` + "\n" + good, ", line 1: the object that starts here is not valid JSON"},
		{"a.jsonl", `{"prompt": "a}` + "\n" + good, ", line 1: the object that starts here is not valid JSON"},
		{"a.json", "\n[" + good + ",", ", line 2: unexpected end of JSON"},
		{"a.json", "[\n" + good + ",\n\n" + `{"prompt": "a"}]`, `, line 4: "answer" is missing`},
		{"a.json", `["a", 1]`, ", line 1: want one JSON object"},
		{"a.json", `{"a": ` + strings.Repeat("[", 1e5), ", line 1: the object that starts here is not valid JSON"},
		{"a.jsonl", `{"prompt": "a", "answer": NaN}`, `, line 1: "answer" is missing: it is null`},
		{"a.jsonl", `{"prompt": "a", "answer": [1]}`, `, line 1: "answer" is [1], want a string or a number`},
		{"a.jsonl", `{"prompt": "a", "Answer": 1, "ANSWER": 2}`, `, line 1: "answer" could be any of the fields`},
		{"a.txt", "prompt,answer\n", `, line 1: want one JSON object for each row, but found "prompt,answer"; only`},
		{"a.csv", "prompt,answer\n\"a\nb\",1\nc,1,200\n", ", line 4: it has 3 cells"},
		{"a.csv", "prompt,answer,answer\n", `, line 1: two columns are named "answer"`},
		{"a.csv", "prompt,answer\n\"a,1\nb,2\n", `, line 2: the cell "\"a,1" opens a quote`},
		{"a.jsonl.gz", packed[:len(packed)-5], ", line 3: unexpected EOF"},
		{"a.parquet", "version https://git-lfs.github.com/spec/v1\n", " is a Git LFS pointer"},
		{"a.parquet", good, " is not a Parquet file"},
		{"a.parquet.gz", gzipped(t, "PAR1\x15"), " is Parquet, which must be a file of its own"},
		{"a.xlsx", "PK\x03\x04\x00", " is a spreadsheet"},
		{"a.arrow", "\xff\xff\xff\xff\x00", " is an Arrow file"},
	} {
		_, err := readPairs(write(t, c.name, c.text))
		assert.ErrorContains(t, err, c.name+c.want)
	}
}

func TestARowBeyondTheLimitIsRefused(t *testing.T) {
	if os.Getenv("LOGITLESS_LONG") == "" {
		t.Skip("LOGITLESS_LONG is not set")
	}
	endless := strings.Repeat(gzipped(t, strings.Repeat("a", 1<<20)), 1000)
	for name, start := range map[string]string{"a.json.gz": "\n{\"a\": \"", "a.csv.gz": "a,b\n"} {
		_, err := readPairs(write(t, name, gzipped(t, start)+endless))
		assert.ErrorContains(t, err, name+", line 2: the row has more than 64 MiB")
	}
}

func TestTextOfAField(t *testing.T) {
	for value, want := range map[string]string{
		`{"b": 9007199254740993}`:   "9007199254740993",
		`{"b": 9007199254740993.0}`: "9007199254740993",
		`{"B": -0.50}`:              "-0.5",
		`{"b": 1e2}`:                "100",
		`{"b": true}`:               "true",
		`"{\"b\": \"cell\"}"`:       "cell",
		`"{'b': 'it\\'s\\xe9'}"`:    "it'sé",
		`{"b": 1}, "a.b": "whole"`:  "whole",
	} {
		got, err := data.Map(rowsOf(`{"a": `+value+`}`), func(r data.Row) (string, error) { return r.Text("a.b") })
		assert.NoError(t, err)
		assert.Equal(t, []string{want}, got)
	}
}

func asJSON(r data.Row) (string, error) { return string(r.JSON()), nil }

func TestParquetUnderAnyName(t *testing.T) {
	content, err := os.ReadFile("testdata/types.parquet")
	require.NoError(t, err)
	got, err := data.Map(data.Read(write(t, "types.jsonl", string(content))), asJSON)
	require.NoError(t, err)
	assert.Equal(t, []string{
		`{"question":"1+1=","whole":9007199254740993,"unsigned":4000000000,"real":0.1,"half":0.1,"price":1.10,` +
			`"right":true,"day":"2020-01-02","at":"2020-01-02T12:00:00.5Z","clock":"12:00:00.5","image":null,` +
			`"lists":[[1,null],[],null,[2]],"pairs":{"z":1,"a":null},"json":{"b": 1, "a": []}}`,
		`{"question":"café\n","whole":null,"unsigned":0,"real":null,"half":-2048.0,"price":-1234567.89,` +
			`"right":false,"day":null,"at":null,"clock":null,"image":null,"lists":[],"pairs":null,"json":null}`,
	}, got)

	for _, size := range []int{5, len(content) / 2, len(content) - 1} {
		_, err := readPairs(write(t, "cut.parquet", string(content[:size])))
		assert.ErrorContains(t, err, "cut.parquet is not a whole Parquet file")
	}
	_, err = readPairs("testdata/types.parquet")
	assert.ErrorContains(t, err, `types.parquet, row 1: "prompt" is missing`)
}

func TestParquetThatExpandsIsRefusedBeforeItsFirstRow(t *testing.T) {
	_, err := readPairs("testdata/expanding.parquet")
	assert.ErrorContains(t, err, "expanding.parquet: it expands to more than 256 MiB and 1000 times its size")
}

// FuzzRead requires rows that are valid JSON, or an error that names the file.
func FuzzRead(f *testing.F) {
	f.Add("[{\"a\": NaN},\r\n{}]\uFEFF{}", uint8(0))
	f.Add("a;b\n\"1\n\";2\n", uint8(1))
	f.Add("a\tb\n\"1\t2\n3\"\t4\n", uint8(2))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string, format uint8) {
		path := writeIn(t, dir, []string{"a.json", "a.csv", "a.tsv"}[format%3], text)
		rows, err := data.Map(data.Read(path), asJSON)
		if err != nil {
			require.ErrorContains(t, err, filepath.Base(path))
		}
		for _, row := range rows {
			require.True(t, json.Valid([]byte(row)), row)
		}
	})
}
