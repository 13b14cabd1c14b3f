package table

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	// description matches the files in which a data set describes itself.
	description = regexp.MustCompile(`(?i)^(readme|license)(\..*)?$|^(dataset_infos?|dataset_dict|state)\.json$`)

	trainingSplit = regexp.MustCompile(`(?i)(^|[^a-z])train([^a-z]|$)`)
	heldOutSplit  = regexp.MustCompile(`(?i)(^|[^a-z])(test|validation|valid|val|dev|eval)([^a-z]|$)`)
)

// Expand replaces each folder among paths by the files below it that are wanted, in the order of their names.
func Expand(paths []string, wanted func(path string) bool) (files []string, err error) {
	if len(paths) == 0 {
		return nil, errors.New("no file is given")
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || path == Stdin || !info.IsDir() {
			files = append(files, path) // opening it gives any error
			continue
		}
		names, err := filesIn(path, wanted)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for _, name := range names {
			files = append(files, filepath.Join(path, name))
		}
	}
	return files, nil
}

func filesIn(folder string, wanted func(path string) bool) (names []string, err error) {
	err = fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case strings.HasPrefix(entry.Name(), ".") && entry.IsDir():
			return fs.SkipDir
		case strings.HasPrefix(entry.Name(), "."), entry.IsDir(), description.MatchString(entry.Name()):
		case wanted(name):
			names = append(names, name)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, errors.New("the folder holds no file of data")
	}
	return names, checkSplits(names)
}

// checkSplits keeps a data set's held-out tables from being trained on with the rest.
func checkSplits(names []string) error {
	training := slices.IndexFunc(names, func(name string) bool {
		return IsTableName(name) && trainingSplit.MatchString(name)
	})
	heldOut := slices.IndexFunc(names, func(name string) bool {
		return IsTableName(name) && heldOutSplit.MatchString(name) && !trainingSplit.MatchString(name)
	})
	if training >= 0 && heldOut >= 0 {
		return fmt.Errorf("the folder holds several splits, such as %s and %s: name the files of one",
			names[training], names[heldOut])
	}
	return nil
}
