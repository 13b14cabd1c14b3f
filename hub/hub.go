// Package hub turns the name of a model into a folder that holds its files.
//
// A name is a folder, or a model on the Hugging Face hub such as
// "HuggingFaceTB/SmolLM2-135M-Instruct", which may end in "@" and a branch, tag or
// commit. A folder wins, and so does any path whose first part is a folder.
// Packages nn and tokenizer take the same names.
//
// Files are kept in the cache that Python's libraries use, and only those that it
// lacks are downloaded. A branch stays at the commit that the cache has for it. A
// request that fails is tried again, and a download goes on where it was cut off.
// HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN, HF_TOKEN_PATH, HF_HUB_OFFLINE,
// HF_HUB_DISABLE_IMPLICIT_TOKEN and HF_HUB_DOWNLOAD_TIMEOUT, and their older names,
// mean what they do in Python.
package hub

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
)

// Progress is told how many bytes of a file have arrived: first 0, and last total.
// total is −1 until the end if the server does not give it.
type Progress func(file string, done, total int64)

// Model returns the folder with a model's config, weights and tokenizer. For an
// adapter, it fetches the base model too. progress may be nil.
//
// If name is neither a folder nor to be had from the hub, the error wraps [fs.ErrNotExist].
func Model(ctx context.Context, name string, progress Progress) (dir string, err error) {
	dir, err = resolve(ctx, name, progress, (*repo).fetchModel)
	if err == nil && checkpoint.IsAdapter(dir) {
		_, err = resolveBase(ctx, dir, progress, (*repo).fetchModel)
	}
	return dir, err
}

// Tokenizer is [Model] for the tokenizer and chat template alone. For an adapter
// that has no tokenizer, it returns the folder of the base model.
func Tokenizer(ctx context.Context, name string, progress Progress) (dir string, err error) {
	dir, err = resolve(ctx, name, progress, (*repo).fetchTokenizer)
	if err == nil && checkpoint.IsAdapter(dir) && !checkpoint.Has(dir, checkpoint.TokenizerFile) {
		return resolveBase(ctx, dir, progress, (*repo).fetchTokenizer)
	}
	return dir, err
}

// Config is [Model] for config.json alone, or for an adapter's adapter_config.json.
func Config(ctx context.Context, name string, progress Progress) (dir string, err error) {
	return resolve(ctx, name, progress, (*repo).fetchConfig)
}

type fetcher func(*repo, context.Context) error

func resolveBase(ctx context.Context, adapter string, progress Progress, fetch fetcher) (string, error) {
	base, err := checkpoint.BaseOf(adapter)
	if err != nil {
		return "", err
	}
	dir, err := resolve(ctx, base, progress, fetch)
	if err != nil {
		return "", fmt.Errorf("the base model that %s names in %s: %w", checkpoint.AdapterConfigFile, adapter, err)
	}
	return dir, nil
}

const word = `\w[\w.-]{0,95}`

var hubName = regexp.MustCompile(`^((` + word + `)(?:/` + word + `)?)(?:@(` + word + `(?:/` + word + `)*))?$`)

func resolve(ctx context.Context, name string, progress Progress, fetch fetcher) (string, error) {
	info, err := os.Stat(name)
	switch {
	case name == "": // the working folder, as for filepath.Join
		return ".", nil
	case err == nil && info.IsDir():
		return name, nil
	case err == nil:
		return "", fmt.Errorf("%s is a file: name the folder that holds the model", name)
	}
	parts := hubName.FindStringSubmatch(name)
	if parts == nil || strings.Contains(name, "--") {
		return "", err
	}
	id, first, revision := parts[1], parts[2], parts[3]
	if info, statErr := os.Stat(first); statErr == nil && info.IsDir() && revision == "" {
		return "", fmt.Errorf("%w (%s is a folder here; for a model on the hub, write %s@main)", err, first, name)
	}
	r, err := openRepo(id, revision, progress)
	if err == nil {
		err = fetch(r, ctx)
	}
	if err != nil && ctx.Err() != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	if err != nil {
		return "", unavailableError{name, err}
	}
	return r.snapshot(), nil
}

type unavailableError struct {
	name  string
	cause error
}

func (e unavailableError) Error() string {
	return fmt.Sprintf("%s is not a folder, and cannot be had from the hub: %v", e.name, e.cause)
}

func (e unavailableError) Unwrap() []error { return []error{e.cause, fs.ErrNotExist} }
