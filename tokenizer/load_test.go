package tokenizer_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/hubtest"
	"github.com/logitless/logitless/tokenizer"
)

const (
	specFile     = "tokenizer.json"
	configFile   = "tokenizer_config.json"
	templateFile = "chat_template.jinja"
	lfsPointer   = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 11422654\n"
)

func requireRefused(t *testing.T, dir, file, cause string) {
	t.Helper()
	_, err := tokenizer.Load(dir)
	require.ErrorContains(t, err, filepath.Join(dir, file)+": ", cause)
	require.ErrorContains(t, err, cause)
	require.NotErrorIs(t, err, fs.ErrNotExist)
}

func TestDamagedFilesAreNamed(t *testing.T) {
	damages := map[string]string{
		`{"model": {"vocab": {"a"`:           "unexpected end",
		"":                                   "unexpected end",
		lfsPointer:                           "Git LFS pointer",
		"\xff\xfe{\x00}\x00":                 "not UTF-8",
		"<!DOCTYPE html>":                    "not a JSON object",
		"null":                               "not a JSON object",
		`{"a":` + strings.Repeat("[", 1<<20): "nested more than 32 deep",
	}
	for _, file := range []string{specFile, configFile, "special_tokens_map.json", "added_tokens.json"} {
		for content, cause := range damages {
			dir := copyOf(t, byteLevel)
			writeFile(t, filepath.Join(dir, file), content)
			requireRefused(t, dir, file, cause)
		}
	}
	for content, cause := range map[string]string{
		lfsPointer: "Git LFS pointer", "\xff": "not UTF-8", strings.Repeat("a", 2<<20): "bytes",
	} {
		dir := copyOf(t, byteLevel)
		writeFile(t, filepath.Join(dir, templateFile), content)
		requireRefused(t, dir, templateFile, cause)
	}
}

func TestUnsupportedPartsAreNamed(t *testing.T) {
	split := func(pattern string) string {
		return `{"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "` + pattern + `"}}}`
	}
	decoders := func(parts string) string { return `{"decoder": {"type": "Sequence", "decoders": [` + parts + `]}}` }
	single := func(items string) string {
		return `{"post_processor": {"type": "TemplateProcessing", "single": [` + items + `],
			"special_tokens": {"x": {"ids": [447]}}}}`
	}
	for _, c := range [][2]string{
		{`{"model": {"type": "Unigram", "vocab": [["a", 0]]}}`, `model "Unigram" is not supported`},
		{`{"model": {"type": "WordPiece"}}`, `model "WordPiece" is not supported`},
		{`{"model": null}`, "no BPE model"},
		{`{"model": {"dropout": 0.1}}`, `"dropout"`},
		{`{"model": {"continuing_subword_prefix": "##"}}`, `"continuing_subword_prefix"`},
		{`{"model": {"end_of_word_suffix": "</w>"}}`, `"end_of_word_suffix"`},
		{`{"model": {"unk_token": "<?>"}}`, `lacks the unknown token "<?>"`},
		{`{"model": {"vocab": {}}}`, "no vocabulary"},
		{`{"model": {"vocab": {"a": "1"}}}`, "vocab"},
		{`{"model": {"vocab": {"a": -1}}}`, `"a" has the id -1`},
		{`{"model": {"vocab": {"a": 2000000000}}}`, "id 2000000000"},
		{`{"model": {"vocab": {"a": 0, "b": 0}}}`, `"a" and "b" share the id 0`},
		{`{"model": {"merges": ["q q"]}}`, `merge 0 joins "q" and "q"`},
		{`{"model": {"merges": [["a", "b", "c"]]}}`, "merge 0 has 3 tokens"},
		{`{"model": {"merges": 7}}`, "merges"},
		{`{"added_tokens": {}}`, "added_tokens"},
		{`{"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Precompiled"}]}}`,
			`normalizer "Precompiled"`},
		{`{"normalizer": {"type": "Replace", "pattern": {"Regex": " +"}}}`, `"Replace" is supported only`},
		{`{"pre_tokenizer": {"type": "Whitespace"}}`, `pre_tokenizer "Whitespace"`},
		{`{"pre_tokenizer": {"type": "Split", "behavior": "Odd"}}`, `behavior "Odd"`},
		{`{"pre_tokenizer": {"type": "Metaspace", "replacement": ""}}`, "Metaspace replacement"},
		{`{"pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "last"}}`, `prepend_scheme "last"`},
		{split(`(a`), "Split pattern is not supported"},
		{split(`\\w+`), `Split pattern with "\\w"`},
		{split(strings.Repeat("(", 20000)), "20000 bytes"},
		{`{"post_processor": {"type": "RobertaProcessing"}}`, `post_processor "RobertaProcessing"`},
		{single(``), "the text 0 times"},
		{single(`{"SpecialToken": {"id": "y"}}, {"Sequence": {}}`), `no id for "y"`},
		{single(`{"SpecialToken": {"id": "x"}}, {"Sequence": {}}`), "id 447, want 0 to 446"},
		{`{"decoder": null}`, "no decoder"},
		{decoders(`{"type": "WordPiece"}`), `decoder "WordPiece"`},
		{decoders(`{"type": "Fuse"}, {"type": "ByteFallback"}`), `"ByteFallback" is not supported after "Fuse"`},
		{decoders(`{"type": "Strip", "content": " ", "start": 1}`), `"Strip" is supported only`},
		{decoders(strings.Repeat(`{"type": "Fuse"}, `, 40) + "null"), "40 parts"},
	} {
		dir := copyOf(t, byteLevel)
		change(t, filepath.Join(dir, specFile), parse(t, c[0]))
		requireRefused(t, dir, specFile, c[1])
	}
}

func TestWrongSettingsAreNamed(t *testing.T) {
	for key, value := range (object{
		"eos_token": 2, "additional_special_tokens": "a", "added_tokens_decoder": object{"one": "a"},
		"chat_template": 1, "split_special_tokens": "yes",
	}) {
		dir := copyOf(t, byteLevel)
		require.NoError(t, os.Remove(filepath.Join(dir, templateFile)))
		change(t, filepath.Join(dir, configFile), object{key: value})
		requireRefused(t, dir, configFile, key)
	}
}

func TestNoDefaultTokenIsMadeUp(t *testing.T) {
	dir := copyOf(t, byteLevel)
	require.NoError(t, os.Remove(filepath.Join(dir, configFile)))
	writeFile(t, filepath.Join(dir, "config.json"), `{"model_type": "llama"}`)
	tok := load(t, dir)
	assert.Nil(t, optional(tok.EOS()))
	assert.Equal(t, fixture(t, byteLevel).Size(), tok.Size())
}

func TestMissingTokenizer(t *testing.T) {
	empty := t.TempDir()
	_, err := tokenizer.Load(empty)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, empty+" has no tokenizer.json")
	_, err = tokenizer.Load(filepath.Join(empty, "nowhere"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestHubNamesAndAdapters(t *testing.T) {
	files := fstest.MapFS{"model.safetensors": {}, "config.json": {Data: []byte("{}")}}
	for _, file := range []string{specFile, configFile, templateFile} {
		files[file] = &fstest.MapFile{Data: []byte(readFile(t, filepath.Join("testdata", byteLevel, file)))}
	}
	server := hubtest.Start(t, map[string]fs.FS{"owner/model": files})
	want := fixture(t, byteLevel).Fingerprint()
	assert.Equal(t, want, load(t, "owner/model").Fingerprint())
	assert.NotContains(t, server.Downloads(), "model.safetensors")

	bare, own := t.TempDir(), copyOf(t, sentencePiece)
	for _, dir := range []string{bare, own} {
		writeFile(t, filepath.Join(dir, "adapter_config.json"), `{"base_model_name_or_path": "owner/model"}`)
	}
	assert.Equal(t, want, load(t, bare).Fingerprint())
	assert.Equal(t, fixture(t, sentencePiece).Fingerprint(), load(t, own).Fingerprint())
}

// Checkpoints record fingerprints, so these values must stay.
func TestFingerprintsStay(t *testing.T) {
	assert.Equal(t, "76e11c8c972b1c39b9ee9a29177da24a60824c125e3fab7ba74c201936510ac4",
		fixture(t, byteLevel).Fingerprint())
	assert.Equal(t, "1b23c14d1471229a714f50a5b4b3cabc14bcd76cc73a7b0ee9706410bd2d6117",
		fixture(t, sentencePiece).Fingerprint())
}

func TestHowFilesAreSavedChangesNothing(t *testing.T) {
	for _, base := range bothKinds {
		dir := copyOf(t, base)
		change(t, filepath.Join(dir, specFile), object{"truncation": object{"max_length": 1}}) // it also sorts and indents
		change(t, filepath.Join(dir, configFile), object{"model_max_length": 1e30})
		for _, file := range []string{specFile, configFile, templateFile} {
			path := filepath.Join(dir, file)
			writeFile(t, path, "\uFEFF"+strings.ReplaceAll(readFile(t, path), "\n", "\r\n"))
		}
		clean, saved := fixture(t, base), load(t, dir)
		assert.Equal(t, clean.Fingerprint(), saved.Fingerprint())
		assert.Equal(t, encodeChat(t, clean, user("a")), encodeChat(t, saved, user("a")))
	}
}

func TestEveryChangeChangesTheFingerprint(t *testing.T) {
	seen := []string{fixture(t, sentencePiece).Fingerprint()}
	for _, c := range [][3]string{
		{specFile, `"q":`, `"Ω":`},
		{specFile, `"▁ t",`, ``},
		{specFile, `"fuse_unk":true`, `"fuse_unk":false`},
		{specFile, `"lstrip":false`, `"lstrip":true`},
		{specFile, `"prepend":"▁"`, `"prepend":"_"`},
		{specFile, `"pre_tokenizer":null`, `"pre_tokenizer":{"type":"Digits"}`},
		{specFile, `"ids":[1]`, `"ids":[2]`},
		{specFile, `"start":1`, `"start":0`},
		{configFile, `"eos_token":"</s>"`, `"eos_token":"<s>"`},
		{templateFile, `[INST]`, `[inst]`},
	} {
		dir := copyOf(t, sentencePiece)
		path := filepath.Join(dir, c[0])
		writeFile(t, path, strings.Replace(readFile(t, path), c[1], c[2], 1))
		fingerprint := load(t, dir).Fingerprint()
		assert.False(t, slices.Contains(seen, fingerprint), c)
		seen = append(seen, fingerprint)
	}
}
