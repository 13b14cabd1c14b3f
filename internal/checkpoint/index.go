package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// Shards returns the names of the files that dir's index spreads the weights over.
func Shards(dir string) ([]string, error) {
	path := filepath.Join(dir, IndexFile)
	index, err := ReadObject(path)
	if err != nil {
		return nil, err
	}
	shards, err := shardsOf(index)
	return shards, InFile(path, err)
}

func shardsOf(index Object) ([]string, error) {
	var files map[string]string
	if json.Unmarshal(index["weight_map"], &files) != nil || len(files) == 0 {
		return nil, errors.New("it has no weight_map from names of tensors to names of files")
	}
	shards := slices.Compact(slices.Sorted(maps.Values(files)))
	for _, name := range shards {
		if !filepath.IsLocal(name) || strings.ContainsAny(name, `/\`) || !strings.HasSuffix(name, ".safetensors") {
			return nil, fmt.Errorf("it names the shard %.80q, which is not a .safetensors file in its own folder", name)
		}
	}
	return shards, nil
}

// BaseOf returns the folder or hub name of the model that the adapter in dir is for.
func BaseOf(dir string) (string, error) {
	path := filepath.Join(dir, AdapterConfigFile)
	config, err := ReadObject(path)
	if err != nil {
		return "", err
	}
	var base string
	if json.Unmarshal(config["base_model_name_or_path"], &base) != nil || base == "" {
		return "", InFile(path, errors.New("base_model_name_or_path does not name the model that the adapter is for"))
	}
	if filepath.Base(base) == BaseFolder && Has(dir, BaseFolder) {
		return filepath.Join(dir, BaseFolder), nil // wherever dir has been moved
	}
	var revision string
	if json.Unmarshal(config["revision"], &revision) == nil && revision != "" && !Has(base, ConfigFile) {
		base += "@" + revision
	}
	return base, nil
}
