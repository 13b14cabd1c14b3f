package nn

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"

	"github.com/nlpodyssey/safetensors"

	"github.com/logitless/logitless/internal/graph"
)

// A checkpoint is three files, and one rename switches between two checkpoints:
// config.json is the same for both, each optimiser file has a name of its own, and
// model.safetensors, which is renamed last, says which of them is its own.
const (
	configName  = "config.json"
	weightsName = "model.safetensors"

	formatVersion = "1"

	// Keys of the files' metadata.
	versionKey     = "logitless.format_version"
	optimizerKey   = "logitless.optimizer"
	metadataPrefix = "logitless.metadata."
	stepsKey       = "logitless.steps"

	// Prefixes of the optimiser's tensors.
	meanPrefix   = "mean."
	squarePrefix = "square."
	masterPrefix = "master."
)

// The only files that Save removes.
var (
	optimizerFile = regexp.MustCompile(`^logitless-optimizer-[0-9a-f]{16}\.safetensors$`)
	draftFile     = regexp.MustCompile(`^\.logitless-draft-[A-Z2-7]+$`)
)

// optimizerName holds a digest of the file, so it also shows that the file is whole.
func optimizerName(digest []byte) string {
	return fmt.Sprintf("logitless-optimizer-%x.safetensors", digest[:8])
}

// SaveConfig says what [Model.Save] writes.
type SaveConfig struct {
	// Optimizer, if set, has its moments and step count saved too, for [Resume].
	Optimizer *AdamW

	// BFloat16 rounds the weights in model.safetensors. Resume is still exact,
	// since the optimiser's file then holds them in float32.
	BFloat16 bool
}

// Save writes the model to the folder dir, which it makes if need be, as a Hugging
// Face Llama checkpoint.
//
// However a save fails or is killed, dir holds either the previous checkpoint or
// the new one, whole. Other files in it are left alone. Save refuses a folder
// with the config.json of another architecture, and weights that are not finite
// ([ErrNotFinite]). One process at a time may save to a folder.
func (m *Model) Save(dir string, cfg SaveConfig) error {
	return graph.Fail("Model.Save", m.save(dir, cfg))
}

func (m *Model) save(dir string, cfg SaveConfig) error {
	if err := m.check(); err != nil {
		return err
	}
	if cfg.Optimizer != nil && cfg.Optimizer.model != m {
		return errors.New("the optimiser belongs to another model")
	}
	if m.cfg.Layers == 0 || len(m.tensors()) != len(m.program.Tensors) {
		return errors.New("only a Llama without an adapter or added parameters can be saved")
	}
	config, dtype := configFile{Config: m.cfg, dtype: "float32", kept: m.kept}, safetensors.F32
	if cfg.BFloat16 {
		config.dtype, dtype = "bfloat16", safetensors.BF16
	}
	previous, err := readConfig(dir)
	first := errors.Is(err, fs.ErrNotExist)
	switch {
	case err != nil && !first:
		return fmt.Errorf("will not overwrite %w", err)
	case !first && fmt.Sprint(previous.Config) != fmt.Sprint(m.cfg):
		return fmt.Errorf("%s holds another model, %+v, than this one, %+v: save to another folder", dir, previous.Config, m.cfg)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	s := &saving{dir: dir}
	defer s.discard()

	metadata := map[string]string{"format": "pt", versionKey: formatVersion}
	for key, value := range m.Metadata {
		metadata[metadataPrefix+key] = value
	}
	if cfg.Optimizer != nil {
		digest := sha256.New()
		d := s.write(func(w io.Writer) error { return cfg.Optimizer.write(io.MultiWriter(w, digest), cfg.BFloat16) })
		d.name = optimizerName(digest.Sum(nil))
		metadata[optimizerKey] = d.name
	}
	s.write(func(w io.Writer) error { return m.writeTensors(w, dtype, metadata, m.weights("")) }).name = weightsName
	if first || previous.dtype != config.dtype {
		s.write(config.write).name = configName
		// float32 is a true dtype for either set of weights, so it is the one on show in between.
		if first || !cfg.BFloat16 {
			slices.Reverse(s.drafts[len(s.drafts)-2:])
		}
	}
	return s.commit(metadata[optimizerKey])
}

func (f configFile) write(w io.Writer) error {
	data, err := f.marshal()
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

// state lists what the optimiser's file holds.
func (o *AdamW) state(withMaster bool) []group {
	groups := []group{o.moment(meanPrefix, o.mean), o.moment(squarePrefix, o.square)}
	if withMaster {
		groups = append(groups, o.model.weights(masterPrefix))
	}
	return groups
}

func (o *AdamW) write(w io.Writer, withMaster bool) error {
	metadata := map[string]string{versionKey: formatVersion, stepsKey: strconv.Itoa(o.steps)}
	return o.model.writeTensors(w, safetensors.F32, metadata, o.state(withMaster)...)
}

// saving is a set of files that are written in full before any takes its name.
type saving struct {
	dir    string
	drafts []*draft
	err    error
}

type draft struct{ path, name string }

// write adds a draft, for the caller to name. After a failure it writes nothing.
func (s *saving) write(fill func(io.Writer) error) *draft {
	d := &draft{path: filepath.Join(s.dir, ".logitless-draft-"+rand.Text())}
	if s.drafts = append(s.drafts, d); s.err != nil {
		return d
	}
	file, err := os.OpenFile(d.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if s.err = err; err == nil {
		buffered := bufio.NewWriter(file)
		s.err = cmp.Or(fill(buffered), buffered.Flush(), file.Sync(), file.Close())
	}
	return d
}

// rename is os.Rename, but for a test that stops a save between two files.
var rename = os.Rename

// commit names the drafts in order, and removes what earlier saves have left.
func (s *saving) commit(optimizer string) error {
	if s.err != nil {
		return s.err
	}
	for _, d := range s.drafts {
		if err := cmp.Or(rename(d.path, filepath.Join(s.dir, d.name)), syncFolder(s.dir)); err != nil {
			return err
		}
	}
	// The checkpoint is whole by now, and the next save tries again for what stays.
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		name := entry.Name()
		if entry.Type().IsRegular() && (draftFile.MatchString(name) || optimizerFile.MatchString(name) && name != optimizer) {
			_ = os.Remove(filepath.Join(s.dir, name))
		}
	}
	return nil
}

// discard removes the drafts that were not committed.
func (s *saving) discard() {
	for _, d := range s.drafts {
		_ = os.Remove(d.path)
	}
}

// syncFolder keeps renames in order through a loss of power.
func syncFolder(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // which cannot sync a folder
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return cmp.Or(folder.Sync(), folder.Close())
}
