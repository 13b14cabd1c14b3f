package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/tokenizer/internal/template"
)

// The names of the templates that transformers chooses between.
const (
	defaultTemplate = "default"
	toolTemplate    = "tool_use"
)

var templateFiles = map[string]string{
	defaultTemplate: "chat_template.jinja",
	toolTemplate:    "additional_chat_templates/tool_use.jinja",
}

// chatTemplates are the chat templates of a folder.
type chatTemplates struct {
	dir    string
	byName map[string]chatTemplate
}

// chatTemplate is compiled on its first use, so that a faulty one is no obstacle to encoding plain text.
type chatTemplate struct {
	path, source string
	compile      func() (*template.Template, error)
}

// readTemplates reads the templates that have files of their own or, if none has, those in tokenizer_config.json.
func readTemplates(f files, inConfig json.RawMessage) (chatTemplates, error) {
	t := chatTemplates{cmp.Or(f.dir, "the tokenizer"), map[string]chatTemplate{}}
	for name, file := range templateFiles {
		data, err := checkpoint.Text(f.byName[file])
		if err != nil {
			return t, checkpoint.InFile(f.path(file), err)
		}
		t.add(name, f.path(file), string(data))
	}
	if len(t.byName) > 0 || inConfig == nil {
		return t, nil
	}
	path := f.path(configFile)
	named := []struct{ Name, Template string }{{Name: defaultTemplate}}
	if json.Unmarshal(inConfig, &named[0].Template) != nil && json.Unmarshal(inConfig, &named) != nil {
		return t, checkpoint.InFile(path,
			errors.New("chat_template must be a string, or a list of names with templates"))
	}
	for _, n := range named {
		t.add(n.Name, path, n.Template)
	}
	return t, nil
}

func (t chatTemplates) add(name, path, source string) {
	if strings.TrimSpace(source) != "" {
		compile := func() (*template.Template, error) { return template.Compile(source) }
		t.byName[name] = chatTemplate{path, source, sync.OnceValues(compile)}
	}
}

func (t chatTemplates) choose(withTools bool) (chatTemplate, error) {
	if chosen, ok := t.byName[toolTemplate]; ok && withTools {
		return chosen, nil
	}
	chosen, ok := t.byName[defaultTemplate]
	switch {
	case len(t.byName) == 0:
		return chosen, fmt.Errorf("%s has no chat template, in %s or in %s, so the model takes plain text only",
			t.dir, templateFiles[defaultTemplate], configFile)
	case !ok:
		return chosen, fmt.Errorf("%s has the chat templates %q, but none named %q",
			t.dir, slices.Sorted(maps.Keys(t.byName)), defaultTemplate)
	}
	return chosen, nil
}

func (t chatTemplate) render(variables map[string]template.Value) (string, error) {
	compiled, err := t.compile()
	if err != nil {
		return "", err
	}
	return compiled.Render(variables)
}
