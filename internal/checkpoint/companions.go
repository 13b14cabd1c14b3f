package checkpoint

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

const maxCompanionBytes = 256 << 20

// Companions are the files that travel with a model unchanged: its tokenizer,
// its chat templates and its settings for generation.
type Companions map[string][]byte

// ReadCompanions reads those that dir has.
func ReadCompanions(dir string) (Companions, error) {
	templates, _ := fs.Glob(os.DirFS(dir), "additional_chat_templates/*.jinja") // the pattern is sound
	olderTokenizers := []string{"vocab.json", "merges.txt", "tokenizer.model"}
	c := Companions{}
	for _, name := range slices.Concat([]string{GenerationFile}, TokenizerFiles, olderTokenizers, templates) {
		if c[name] != nil || !Has(dir, name) {
			continue
		}
		data, err := ReadFile(filepath.Join(dir, name), maxCompanionBytes)
		if err != nil {
			return nil, err
		}
		c[name] = data
	}
	return c, nil
}

// Essence returns a file without tokenizer_class, which a model may leave to its config.json.
func (c Companions) Essence(name string) []byte {
	if name != TokenizerConfigFile {
		return c[name]
	}
	config, _ := ParseObject(c[name]) // one that is missing is empty
	delete(config, "tokenizer_class")
	return config.Bytes()
}

// WriteCompanions adds those that the folder lacks. One that it has may be the user's own.
func (u *Update) WriteCompanions(c Companions) error {
	for _, name := range slices.Sorted(maps.Keys(c)) {
		if Has(u.dir, name) {
			continue
		}
		if err := u.WriteBytes(name, c[name]); err != nil {
			return err
		}
	}
	return nil
}
