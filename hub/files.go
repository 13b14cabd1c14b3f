package hub

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
)

func (r *repo) fetchModel(ctx context.Context) error {
	config, err := r.fetchConfig(ctx)
	if err != nil {
		return err
	}
	if config == checkpoint.AdapterConfigFile {
		_, err = r.need(ctx, checkpoint.AdapterWeightsFile)
	} else {
		err = r.fetchWeights(ctx)
	}
	if err != nil {
		return err
	}
	return r.want(ctx, append([]string{checkpoint.GenerationFile}, checkpoint.TokenizerFiles...)...)
}

func (r *repo) fetchTokenizer(ctx context.Context) error {
	_, err := r.need(ctx, checkpoint.TokenizerFile, checkpoint.AdapterConfigFile)
	if errors.Is(err, errNoFile) {
		if _, err := r.fetchConfig(ctx); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	return r.want(ctx, append([]string{checkpoint.ConfigFile}, checkpoint.TokenizerFiles...)...)
}

func (r *repo) fetchConfig(ctx context.Context) (string, error) {
	name, err := r.need(ctx, checkpoint.ConfigFile, checkpoint.AdapterConfigFile)
	if errors.Is(err, errNoFile) {
		return "", fmt.Errorf("%w, so it is no model: check the spelling", err)
	}
	return name, err
}

func (r *repo) fetchWeights(ctx context.Context) error {
	name, err := r.need(ctx, checkpoint.WeightsFile, checkpoint.IndexFile)
	if errors.Is(err, errNoFile) {
		return fmt.Errorf("%w (PyTorch's pickles and GGUF files are not supported)", err)
	}
	if err != nil || name == checkpoint.WeightsFile {
		return err
	}
	shards, err := checkpoint.Shards(r.snapshot())
	if err != nil {
		return err
	}
	for _, shard := range shards {
		if _, err := r.need(ctx, shard); err != nil {
			return err
		}
	}
	return nil
}

// need returns one of the files: the first that is cached, or else the first that the hub has.
func (r *repo) need(ctx context.Context, alternatives ...string) (string, error) {
	for _, name := range alternatives {
		if r.has(name) {
			return name, nil
		}
	}
	for _, name := range alternatives {
		if err := r.fetch(ctx, name); !errors.Is(err, errNoFile) {
			return name, err
		}
	}
	return "", fmt.Errorf("%w: %s", errNoFile, strings.Join(alternatives, " or "))
}

// want fetches files that a model may lack. With the hub out of reach, a model
// that was cached by another program is used as it is, as Python does.
func (r *repo) want(ctx context.Context, names ...string) error {
	for _, name := range names {
		switch _, err := r.need(ctx, name); {
		case errors.Is(err, errOutOfReach) && !r.reached:
			return nil
		case err != nil && !errors.Is(err, errNoFile):
			return err
		}
	}
	return nil
}
