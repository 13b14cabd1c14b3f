package hub

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
)

// The file that a reader cannot do without comes last: tokenizer.json after its settings, and
// the weights after all else. A download that is interrupted thus never passes for a whole one.

func (r *repo) fetchModel(ctx context.Context) error {
	if err := r.fetchConfig(ctx); err != nil {
		return err
	}
	if err := r.wantTokenizer(ctx, checkpoint.GenerationFile); err != nil {
		return err
	}
	if r.has(checkpoint.AdapterConfigFile) {
		_, err := r.need(ctx, checkpoint.AdapterWeightsFile)
		return err
	}
	return r.fetchWeights(ctx)
}

func (r *repo) fetchTokenizer(ctx context.Context) error {
	if err := r.wantTokenizer(ctx, checkpoint.ConfigFile); err != nil || r.has(checkpoint.TokenizerFile) {
		return err
	}
	if err := r.fetchConfig(ctx); err != nil || r.has(checkpoint.AdapterConfigFile) {
		return err
	}
	_, err := r.need(ctx, checkpoint.TokenizerFile)
	return err
}

// fetchConfig asks for an adapter's first, since an adapter may have its base's config.json too.
func (r *repo) fetchConfig(ctx context.Context) error {
	if err := r.want(ctx, checkpoint.AdapterConfigFile); err != nil || r.has(checkpoint.AdapterConfigFile) {
		return err
	}
	_, err := r.need(ctx, checkpoint.ConfigFile)
	if errors.Is(err, errNoFile) {
		return fmt.Errorf("%w, so it is no model: check the spelling", err)
	}
	return err
}

func (r *repo) wantTokenizer(ctx context.Context, other string) error {
	names := append(slices.Clone(checkpoint.TokenizerFiles), other)
	slices.Reverse(names)
	if r.has(checkpoint.TokenizerFile) {
		// Whoever fetches a whole tokenizer asks for its config, so the cache cannot stand in here.
		if _, err := r.need(ctx, checkpoint.TokenizerConfigFile); err != nil && !errors.Is(err, errNoFile) {
			return err
		}
	}
	return r.want(ctx, names...)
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
	if i := slices.IndexFunc(alternatives, r.has); i >= 0 {
		return alternatives[i], nil
	}
	for _, name := range alternatives {
		if err := r.fetch(ctx, name, true); !errors.Is(err, errNoFile) {
			return name, err
		}
	}
	return "", fmt.Errorf("%w: %s", errNoFile, strings.Join(alternatives, " or "))
}

// want fetches files that a model may lack. Other programs do not record all that it lacks, so
// if the hub is out of reach or closed to us, a cache with weights or a tokenizer serves as it is.
func (r *repo) want(ctx context.Context, names ...string) error {
	serves := slices.ContainsFunc([]string{
		checkpoint.TokenizerFile, checkpoint.WeightsFile, checkpoint.IndexFile, checkpoint.AdapterWeightsFile,
	}, r.has)
	for _, name := range slices.DeleteFunc(names, r.has) {
		switch err := r.fetch(ctx, name, !r.has(checkpoint.TokenizerFile)); {
		case serves && (errors.Is(err, errOutOfReach) || errors.Is(err, errDenied)):
			return nil
		case err != nil && !errors.Is(err, errNoFile):
			return err
		}
	}
	return nil
}
