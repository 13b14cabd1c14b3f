package nn

import (
	"fmt"
	"strconv"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// A checkpoint is a config, the weights, and perhaps an optimiser's file. One rename
// switches between two checkpoints: the config is the same for both, each
// optimiser's file has a name of its own, and the file of weights says which is its own.
const (
	// Version 1 is a whole model, with AdamW's moments for every tensor or for none.
	// Version 2 adds frozen tensors, added ones and adapters. Version 3 adds the state of
	// any rule, and so lists the tensors that train: a rule may keep nothing for them.
	formatVersion = 3

	// Keys of the files' metadata.
	versionKey     = "logitless.format_version"
	optimizerKey   = "logitless.optimizer"
	metadataPrefix = "logitless.metadata."
	stepsKey       = "logitless.steps"
	trainedKey     = "logitless.trained"
	publishedKey   = "logitless.published"
	baseKey        = "logitless.base" // a fingerprint of the weights under an adapter

	// Added tensors are listed in their order, on which the last bits of the gradient's norm depend.
	addedKey      = "logitless.added"
	addedLaterKey = "logitless.added_after_adapter"

	// The optimiser's tensors are named by a rule's state, or by this, then a dot and the weight's name.
	masterState = "master"
)

func checkFormat(file *checkpoint.Tensors) error {
	text, ours := file.Metadata[versionKey]
	if version, err := strconv.Atoi(text); ours && (err != nil || version < 1 || version > formatVersion) {
		return fmt.Errorf("%s: it has format version %.20s, but this release reads versions 1 to %d",
			file.Path, text, formatVersion)
	}
	return nil
}

// group is tensors that a file holds under a prefix: the weights, or a part of a rule's state.
type group struct {
	prefix  string
	tensors []*params.Tensor
	value   func(*params.Tensor) kernel.Buffer
	set     func(t *params.Tensor, first int, host kernel.Buffer) error
}

func (m *Model) weights(prefix string, tensors []*params.Tensor) group {
	return group{prefix, tensors, m.store.Value, m.store.WriteAt}
}

func specsOf(groups ...group) (specs []checkpoint.Spec) {
	for _, g := range groups {
		for _, t := range g.tensors {
			specs = append(specs, checkpoint.Spec{Name: g.prefix + t.Name, Shape: t.Shape})
		}
	}
	return specs
}

func sourcesOf(groups ...group) (sources []checkpoint.Source) {
	for _, g := range groups {
		for i, spec := range specsOf(g) {
			sources = append(sources, checkpoint.Source{Spec: spec, Values: g.value(g.tensors[i])})
		}
	}
	return sources
}

// fill sets the groups from a file that matches them.
func fill(file *checkpoint.Tensors, groups ...group) error {
	for _, g := range groups {
		for _, t := range g.tensors {
			set := func(first int, piece kernel.Buffer) error { return g.set(t, first, piece) }
			if err := file.Read(g.prefix+t.Name, set); err != nil {
				return err
			}
		}
	}
	return nil
}
