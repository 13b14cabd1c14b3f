// Package checkpoint reads and writes the files of a Hugging Face model folder.
// It knows their formats, and nothing of models or of the network.
package checkpoint

import (
	"fmt"
	"os"
	"path/filepath"
)

// The files of a folder.
const (
	ConfigFile          = "config.json"
	GenerationFile      = "generation_config.json"
	WeightsFile         = "model.safetensors"
	IndexFile           = "model.safetensors.index.json"
	AdapterConfigFile   = "adapter_config.json"
	AdapterWeightsFile  = "adapter_model.safetensors"
	TokenizerFile       = "tokenizer.json"
	TokenizerConfigFile = "tokenizer_config.json"

	// BaseFolder, within an adapter's folder, holds a base model that exists nowhere else.
	BaseFolder = "logitless-base"
)

// TokenizerFiles describe a tokenizer and its chat template. A folder may lack any.
var TokenizerFiles = []string{
	TokenizerFile, TokenizerConfigFile, "special_tokens_map.json", "added_tokens.json",
	"chat_template.jinja", "additional_chat_templates/tool_use.jinja",
}

// Has reports whether dir has an entry of that name, even a broken link.
func Has(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}

// IsAdapter reports whether dir holds an adapter rather than a whole model.
func IsAdapter(dir string) bool {
	return Has(dir, AdapterConfigFile) && (Has(dir, AdapterWeightsFile) || !HasWeights(dir))
}

// HasWeights reports whether dir holds the weights of a whole model.
func HasWeights(dir string) bool { return Has(dir, WeightsFile) || Has(dir, IndexFile) }

// sizeOf refuses what is no plain file, since reading it may never end.
func sizeOf(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	if !info.Mode().IsRegular() {
		return 0, fmt.Errorf("%s: it is not a regular file", path)
	}
	return info.Size(), nil
}

// ReadFile returns the content of a plain file of at most limit bytes.
func ReadFile(path string, limit int64) ([]byte, error) {
	size, err := sizeOf(path)
	if err != nil {
		return nil, err
	}
	if size > limit {
		return nil, fmt.Errorf("%s: it has %d bytes, but no more than %d are expected", path, size, limit)
	}
	return os.ReadFile(path)
}

// InFile heads an error, unless it is nil, with the path of a file.
func InFile(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", path, err)
}
