package nn

import (
	"fmt"
	"regexp"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// A checkpoint is a config, the weights, and perhaps an optimiser's file. One rename
// switches between two checkpoints: the config is the same for both, each
// optimiser's file has a name of its own, and the file of weights says which is its own.
const (
	// Version 1 is a whole model, with moments for every tensor or for none.
	// Version 2 is written only for the rest: frozen tensors, added ones and adapters.
	version1, version2 = "1", "2"

	// Keys of the files' metadata.
	versionKey     = "logitless.format_version"
	optimizerKey   = "logitless.optimizer"
	metadataPrefix = "logitless.metadata."
	stepsKey       = "logitless.steps"
	baseKey        = "logitless.base" // a fingerprint of the weights under an adapter

	// Added tensors are listed in their order, on which the last bits of the gradient's norm depend.
	addedKey      = "logitless.added"
	addedLaterKey = "logitless.added_after_adapter"

	// Prefixes of the optimiser's tensors.
	meanPrefix   = "mean."
	squarePrefix = "square."
	masterPrefix = "master."
)

var optimizerFile = regexp.MustCompile(`^logitless-optimizer-[0-9a-f]{16}\.safetensors$`)

// optimizerName holds a digest of the file, so it also shows that the file is whole.
func optimizerName(digest []byte) string {
	return fmt.Sprintf("logitless-optimizer-%x.safetensors", digest[:8])
}

// group is tensors that a file holds under a prefix: the weights, or one of the moments.
type group struct {
	prefix  string
	tensors []*params.Tensor
	value   func(*params.Tensor) kernel.Buffer
	set     func(t *params.Tensor, first int, host kernel.Buffer) error
}

func (m *Model) weights(prefix string, tensors []*params.Tensor) group {
	return group{prefix, tensors, m.store.Value, m.store.WriteAt}
}

// state lists what the optimiser's file holds. masters are the weights whose own file rounds them.
func (o *AdamW) state(masters []*params.Tensor) []group {
	m := o.model
	moment := func(prefix string, v params.View) group {
		value := func(t *params.Tensor) kernel.Buffer { return v.Of(t) }
		set := func(t *params.Tensor, first int, host kernel.Buffer) error {
			return m.store.Backend.Copy(v.Of(t).Slice(first, first+host.Len), host)
		}
		return group{prefix, m.trainable(), value, set}
	}
	return []group{moment(meanPrefix, o.mean), moment(squarePrefix, o.square), m.weights(masterPrefix, masters)}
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
			err := file.Read(g.prefix+t.Name, func(first int, piece kernel.Buffer) error { return g.set(t, first, piece) })
			if err != nil {
				return err
			}
		}
	}
	return nil
}
