package nn

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/modelconfig"
	"github.com/logitless/logitless/internal/params"
)

// folder is an open checkpoint, of a whole model or of an adapter.
type folder struct {
	dir     string
	config  modelconfig.Config   // of a whole model, if it was asked for
	adapter *modelconfig.Adapter // or nil
	weights *checkpoint.Tensors

	multimodal bool // the weights are those of the text model within it

	state *stateFile // once it is open
}

// openFolder reads no tensor yet. The caller closes the result.
func openFolder(dir string, withConfig bool) (*folder, error) {
	f := &folder{dir: dir}
	var err error
	if checkpoint.IsAdapter(dir) {
		err = f.openAdapter()
	} else {
		err = f.openModel(withConfig)
	}
	if err == nil {
		err = checkFormat(f.weights)
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *folder) openModel(withConfig bool) (err error) {
	if withConfig {
		if f.config, err = modelconfig.Read(f.dir); err != nil {
			return err
		}
	}
	f.weights, err = checkpoint.OpenWeights(f.dir)
	return err
}

func (f *folder) close() {
	f.weights.Close()
	if f.state != nil {
		f.state.Close()
	}
}

// requireCheckpoint tells a folder that has none yet, as after a kill during the first save, from one that is damaged.
func requireCheckpoint(dir string) error {
	if checkpoint.HasWeights(dir) || checkpoint.Has(dir, checkpoint.AdapterWeightsFile) {
		return nil
	}
	return fmt.Errorf("%s: %w", filepath.Join(dir, checkpoint.WeightsFile), fs.ErrNotExist)
}

// asDamage keeps a file that a checkpoint lacks from passing for the lack of a checkpoint.
func asDamage(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New(err.Error())
	}
	return err
}

func (f *folder) wasSavedHere() bool { return f.weights.Metadata[versionKey] != "" }

func (f *folder) has(t *params.Tensor) bool {
	_, ok := f.weights.ByName[t.Name]
	return ok
}

func (f *folder) metadata() map[string]string {
	metadata := map[string]string{}
	for key, value := range f.weights.Metadata {
		if key, ok := strings.CutPrefix(key, metadataPrefix); ok {
			metadata[key] = value
		}
	}
	return metadata
}

// added declares the tensors from AddParameter that a key of the metadata lists.
func (f *folder) added(key string) (tensors []*params.Tensor, err error) {
	var names []string
	if list, ok := f.weights.Metadata[key]; ok && json.Unmarshal([]byte(list), &names) != nil {
		return nil, fmt.Errorf("%s: its list of added tensors is %.80q", f.weights.Path, list)
	}
	for _, name := range names {
		shape := f.weights.ByName[name].Shape
		if len(shape) == 0 || slices.Min(shape) < 1 {
			return nil, fmt.Errorf("%s: it lacks the added tensor %.80q", f.weights.Path, name)
		}
		tensors = append(tensors, &params.Tensor{Name: name, Shape: shape, Float32: true, Alone: true})
	}
	return tensors, nil
}

// trains says which tensors train: those that did, when resuming, and otherwise those that f holds.
func (f *folder) trains(t *params.Tensor) bool {
	if f.state != nil {
		return f.state.trained[t.Name]
	}
	return f.has(t)
}
