package tokenizer

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/tokenizer/internal/template"
)

// Limits of the files. The largest tokenizer.json in use has 35 MB.
const (
	maxSpecBytes   = 256 << 20
	maxConfigBytes = 16 << 20
)

// files are all that decides a tokenizer. Every tokenizer is made from such files, even one that
// has never been on a disk, so saving it is writing them.
type files struct {
	byName map[string][]byte
	dir    string // for errors; empty for those that were made here
	class  string // of transformers, if it is the model's config.json that gives it
}

func readFiles(dir string) (f files, err error) {
	f = files{byName: map[string][]byte{}, dir: dir}
	for _, name := range checkpoint.TokenizerFiles {
		if !checkpoint.Has(dir, name) {
			continue
		}
		limit := int64(maxConfigBytes)
		if name == checkpoint.TokenizerFile {
			limit = maxSpecBytes
		} else if strings.HasSuffix(name, ".jinja") {
			limit = template.MaxBytes
		}
		if f.byName[name], err = checkpoint.ReadFile(f.path(name), limit); err != nil {
			return f, err
		}
	}
	var class string
	err = f.parse(configFile, func(o checkpoint.Object) error { return field(o, "tokenizer_class", &class) })
	if err == nil && class == "" && checkpoint.Has(dir, checkpoint.ConfigFile) {
		f.class, err = classOfConfig(f.path(checkpoint.ConfigFile))
	}
	return f, err
}

func classOfConfig(path string) (string, error) {
	config, err := checkpoint.ReadObject(path)
	if err != nil {
		return "", err
	}
	var modelType string
	err = field(config, "model_type", &modelType)
	return classOfModel[modelType], checkpoint.InFile(path, err)
}

func (f files) path(name string) string { return filepath.Join(f.dir, name) }

// parse passes a JSON file to use, if there is one.
func (f files) parse(name string, use func(checkpoint.Object) error) error {
	data, ok := f.byName[name]
	if !ok {
		return nil
	}
	object, err := checkpoint.ParseObject(data)
	if err == nil {
		err = use(object)
	}
	return checkpoint.InFile(f.path(name), err)
}

// with returns f with one file added or replaced.
func (f files) with(name string, data []byte) files {
	f.byName = maps.Clone(f.byName)
	f.byName[name] = data
	return f
}

// edited returns f with a change to a JSON file, which it makes if need be.
func (f files) edited(name string, change func(checkpoint.Object)) files {
	object, err := checkpoint.ParseObject(f.byName[name])
	if err != nil { // there is none, since those of a Tokenizer have been parsed before
		object = checkpoint.Object{}
	}
	change(object)
	return f.with(name, object.Bytes())
}

func (f files) open() (*Tokenizer, error) {
	c, err := readConfig(f)
	if err != nil {
		return nil, err
	}
	templates, err := readTemplates(f, c.template)
	if err != nil {
		return nil, err
	}
	path := f.path(checkpoint.TokenizerFile)
	s, err := parseSpec(f.byName[checkpoint.TokenizerFile])
	if err != nil {
		return nil, checkpoint.InFile(path, err)
	}
	t, err := build(s, c, templates)
	if err != nil {
		return nil, checkpoint.InFile(path, err)
	}
	t.files = f
	return t, nil
}

// Files returns the content of the files that Save writes, by their names.
func (t *Tokenizer) Files() map[string][]byte {
	f := t.files
	if f.class != "" { // they may come to lie beside another config.json, or none
		f = f.edited(configFile, func(o checkpoint.Object) { checkpoint.Set(o, "tokenizer_class", f.class) })
	}
	copies := map[string][]byte{}
	for name, data := range f.byName {
		copies[name] = bytes.Clone(data)
	}
	return copies
}

// Save writes the tokenizer and its chat templates to the folder dir, which it makes if need be, as
// [Load] and transformers read them. It replaces nothing: a folder with a file of another tokenizer is refused.
func (t *Tokenizer) Save(dir string) error { return fail(t.save(dir)) }

func (t *Tokenizer) save(dir string) error {
	there, err := readFiles(dir)
	if err != nil {
		return err
	}
	missing := t.Files()
	for _, name := range slices.Sorted(maps.Keys(there.byName)) {
		if !bytes.Equal(there.byName[name], missing[name]) {
			return fmt.Errorf("%s is of another tokenizer: remove it, or save to another folder", there.path(name))
		}
		delete(missing, name)
	}
	update, err := checkpoint.Begin(dir)
	if err != nil {
		return err
	}
	defer update.Discard()
	// tokenizer.json comes last, so that a save that is killed leaves no tokenizer rather than a part of one.
	for _, name := range slices.Backward(checkpoint.TokenizerFiles) {
		if data, ok := missing[name]; ok {
			err = cmp.Or(err, update.WriteBytes(name, data))
		}
	}
	if err != nil {
		return err
	}
	return update.Commit(func(string) bool { return false })
}
