package nn

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/ops"
)

// Load reads a Hugging Face Llama folder, config.json and model.safetensors in
// float32 or bfloat16, onto d. A feature that the decoder lacks is refused by
// name, as is a tensor that is missing, misshapen or not finite.
func Load(dir string, d ops.Device) (*Model, error) {
	m, _, err := load(dir, d)
	if err != nil {
		return nil, graph.Fail("nn.Load", err)
	}
	return m, nil
}

// Resume is [Load] for a checkpoint that was saved with its optimiser. Given the
// same cfg and batches, training goes on exactly as if it had not stopped.
func Resume(dir string, d ops.Device, cfg AdamWConfig) (*Model, *AdamW, error) {
	o, err := resume(dir, d, cfg)
	if err != nil {
		return nil, nil, graph.Fail("nn.Resume", err)
	}
	return o.model, o, nil
}

// inFile heads err with the path of a file.
func inFile(dir, name string, err error) error { return graph.Fail(filepath.Join(dir, name), err) }

// readFile refuses what is no plain file, since it may never end, or is above most bytes.
func readFile(dir, name string, most int64) ([]byte, error) {
	path := filepath.Join(dir, name)
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: it is not a regular file", path)
	case info.Size() > most:
		return nil, fmt.Errorf("%s: it has %d bytes, but no more than %d are expected", path, info.Size(), most)
	}
	return os.ReadFile(path)
}

func readConfig(dir string) (configFile, error) {
	data, err := readFile(dir, configName, 1<<20)
	if err != nil {
		return configFile{}, err
	}
	f, err := parseConfig(data)
	return f, inFile(dir, configName, err)
}

// mostBytes bounds a file of the model's tensors: the largest header, and three copies in float32.
func (m *Model) mostBytes() int64 {
	most := int64(128 << 20)
	for _, t := range m.program.Tensors {
		most += 12 * int64(t.Size())
	}
	return most
}

// load also returns the name of the optimiser's file, if there is one.
func load(dir string, d ops.Device) (*Model, string, error) {
	config, err := readConfig(dir)
	if err != nil {
		return nil, "", err
	}
	m, err := trace(config.llama(), d)
	if err != nil {
		return nil, "", err
	}
	data, err := readFile(dir, weightsName, m.mostBytes())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, "", fmt.Errorf("%w (shards and PyTorch's pickles are not supported)", err)
	} else if err != nil {
		return nil, "", err
	}
	// Nothing is allocated on the config's word alone: the file must hold that much.
	file, err := parseTensors(data)
	if err == nil {
		err = file.match(group{tensors: m.program.Tensors})
	}
	if err != nil {
		return nil, "", inFile(dir, weightsName, err)
	}
	if err := m.allocate(); err != nil {
		return nil, "", err
	}
	m.cfg, m.kept = config.Config, config.kept
	for key, value := range file.metadata {
		if key, ok := strings.CutPrefix(key, metadataPrefix); ok {
			m.Metadata[key] = value
		}
	}
	return m, file.metadata[optimizerKey], inFile(dir, weightsName, m.upload(file, m.weights("")))
}

func resume(dir string, d ops.Device, cfg AdamWConfig) (*AdamW, error) {
	m, name, err := load(dir, d)
	switch {
	case err != nil:
		return nil, err
	case name == "":
		return nil, fmt.Errorf("%s was saved without an optimiser, so it can be loaded but not resumed", dir)
	case !optimizerFile.MatchString(name):
		return nil, inFile(dir, weightsName, fmt.Errorf("it gives %.80q as the name of its optimiser's file", name))
	}
	data, err := readFile(dir, name, m.mostBytes())
	if err != nil {
		return nil, fmt.Errorf("the optimiser's state: %w", err)
	}
	o, err := newAdamW(m, cfg)
	if err != nil {
		return nil, err
	}
	return o, inFile(dir, name, o.restore(name, data))
}

func (o *AdamW) restore(name string, data []byte) error {
	file, err := parseTensors(data)
	if err != nil {
		return err
	}
	if digest := sha256.Sum256(data); optimizerName(digest[:]) != name {
		return errors.New("it is damaged, or from another save: its content does not have the digest in its name")
	}
	if o.steps, err = strconv.Atoi(file.metadata[stepsKey]); err != nil || o.steps < 0 || o.steps > math.MaxInt/2 {
		return fmt.Errorf("its count of steps is %.20q", file.metadata[stepsKey])
	}
	m, groups := o.model, o.state(file.tensors[masterPrefix+embeddingName] != nil)
	if err := file.match(groups...); err != nil {
		return err
	}
	for _, g := range groups {
		if err := m.upload(file, g); err != nil {
			return err
		}
	}
	return nil
}
