package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const keptPrefix = "logitless-kept-"

// Keep returns a folder within dir whose model no later save to dir replaces. weights
// describes dir's weights as they were read, and it is an error if they have been replaced
// since. The files are hard links, which take no space until that happens.
func Keep(dir string, weights fs.FileInfo) (string, error) {
	if strings.HasPrefix(filepath.Base(dir), keptPrefix) {
		return dir, nil
	}
	isSame := func(dir string) bool {
		info, err := os.Stat(filepath.Join(dir, WeightsFile))
		return err == nil && os.SameFile(info, weights) && info.ModTime().Equal(weights.ModTime())
	}
	kept := filepath.Join(dir, fmt.Sprintf("%s%x", keptPrefix, weights.ModTime().UnixNano()))
	if isSame(dir) && !Has(kept, WeightsFile) {
		if err := linkModel(dir, kept); err != nil {
			return "", err
		}
	}
	if !isSame(kept) {
		return "", fmt.Errorf("%s: its weights have been replaced", dir)
	}
	return kept, nil
}

// Move renames a checkpoint's folder, but for what Keep has made in it, which adapters name by its path.
func Move(dir, to string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if err := os.Rename(dir, to); err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, keptPrefix) {
			if err := os.MkdirAll(dir, 0o777); err != nil {
				return err
			}
			if err := os.Rename(filepath.Join(to, name), filepath.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// linkModel links the weights last, so that a folder that has them is whole. An adapter
// has its own copy of the tokenizer.
func linkModel(dir, kept string) error {
	if err := os.MkdirAll(kept, 0o777); err != nil {
		return err
	}
	for _, name := range []string{ConfigFile, GenerationFile, WeightsFile} {
		if !Has(dir, name) || Has(kept, name) {
			continue
		}
		if err := os.Link(filepath.Join(dir, name), filepath.Join(kept, name)); err != nil {
			return errors.Join(err, os.Remove(kept))
		}
	}
	return syncFolder(kept)
}
