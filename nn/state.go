package nn

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// stateFile is the optimiser's file of a checkpoint.
type stateFile struct {
	*checkpoint.Tensors
	steps   int
	trained map[string]bool // by the tensor's name
}

var optimizerFile = regexp.MustCompile(`^logitless-optimizer-[0-9a-f]{16}\.safetensors$`)

// optimizerName holds a digest of the file, so it also shows that the file is whole.
func optimizerName(digest []byte) string {
	return fmt.Sprintf("logitless-optimizer-%x.safetensors", digest[:8])
}

// spareState returns a test for the optimisers' files that the weights' metadata does not name.
func spareState(metadata map[string]string) func(name string) bool {
	return func(name string) bool { return optimizerFile.MatchString(name) && name != metadata[optimizerKey] }
}

// state lists what the optimiser's file holds. masters are the weights whose own file rounds them.
func (o *Optimizer) state(masters []*params.Tensor) (groups []group) {
	m := o.model
	for _, state := range o.updater.States() {
		set := func(t *params.Tensor, first int, host kernel.Buffer) error {
			return m.store.Backend.Copy(state.Of(t).Slice(first, first+host.Len), host)
		}
		groups = append(groups, group{state.Name + ".", state.Tensors, state.Of, set})
	}
	return append(groups, m.weights(masterState+".", masters))
}

// checkSaved refuses an optimiser that cannot be saved with m.
func (o *Optimizer) checkSaved(m *Model) error {
	if o.model != m {
		return errors.New("the optimiser belongs to another model")
	}
	return cmp.Or(o.check(), o.updater.Err())
}

// writeState returns the name for the file.
func (o *Optimizer) writeState(w io.Writer, masters []*params.Tensor) (string, error) {
	trained, _ := json.Marshal(o.model.Trainable()) // strings always encode
	metadata := map[string]string{
		versionKey: strconv.Itoa(formatVersion),
		stepsKey:   strconv.Itoa(o.Steps()),
		trainedKey: string(trained),
	}
	digest := sha256.New()
	sources := sourcesOf(o.state(masters)...)
	err := checkpoint.WriteTensors(io.MultiWriter(w, digest), o.model.store.Backend, kernel.Float32, sources, metadata)
	return optimizerName(digest.Sum(nil)), err
}

// openState opens the optimiser's file, and checks that it is the one that was saved with the weights.
func (f *folder) openState() error {
	name := f.weights.Metadata[optimizerKey]
	switch {
	case name == "":
		return fmt.Errorf("%s was saved without an optimiser, so it can be loaded but not resumed", f.dir)
	case !optimizerFile.MatchString(name):
		return fmt.Errorf("%s: it gives %.80q as the name of its optimiser's file", f.weights.Path, name)
	}
	file, err := checkpoint.Open(filepath.Join(f.dir, name))
	if err != nil {
		return fmt.Errorf("the optimiser's state: %w", err)
	}
	f.state = &stateFile{Tensors: file, trained: map[string]bool{}}
	digest, err := file.Digest()
	if err != nil {
		return err
	}
	if optimizerName(digest) != name {
		return fmt.Errorf("%s: it is damaged, or from another save: its content does not have the digest in its name",
			file.Path)
	}
	return cmp.Or(checkFormat(file), f.state.readSteps(), f.state.readTrained())
}

func (s *stateFile) readSteps() (err error) {
	text := s.Metadata[stepsKey]
	if s.steps, err = strconv.Atoi(text); err != nil || s.steps < 0 || s.steps > math.MaxInt/2 {
		return fmt.Errorf("%s: its count of steps is %.20q", s.Path, text)
	}
	return nil
}

func (s *stateFile) readTrained() error {
	var names []string
	list, listed := s.Metadata[trainedKey]
	if listed && json.Unmarshal([]byte(list), &names) != nil {
		return fmt.Errorf("%s: its list of the tensors that train is %.80q", s.Path, list)
	}
	// Before version 3, they are those that have AdamW's moments.
	for name := range s.ByName {
		if name, ok := strings.CutPrefix(name, "mean."); ok && !listed {
			names = append(names, name)
		}
	}
	for _, name := range names {
		s.trained[name] = true
	}
	return nil
}

// matchState checks that the optimiser's file is for o, and returns what it holds.
func (o *Optimizer) matchState(f *folder) ([]group, error) {
	var masters []*params.Tensor
	for _, t := range o.model.tensors() {
		if there, here := f.state.trained[t.Name], o.model.trains(t); there != here {
			return nil, fmt.Errorf("%s: whether %s trains is %t there, and %t here", f.state.Path, t.Name, there, here)
		}
		if _, ok := f.state.ByName[masterState+"."+t.Name]; ok {
			masters = append(masters, t)
		}
	}
	state := o.state(masters)
	return state, f.state.Match(specsOf(state...), "this optimiser")
}
