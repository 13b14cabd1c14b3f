package train

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"

	"github.com/logitless/logitless/nn"
)

// Settings that every run records.
const (
	startSetting = "the digest of the model that the run started from"
	baseSetting  = "the digest of the adapter's base"
)

// Recorded returns the settings of the run that s resumes, or none if it starts afresh.
// A program takes from them what its user has not said again.
func (s Schedule) Recorded() (map[string]string, error) {
	if !s.Resume || s.Dir == "" {
		return nil, nil
	}
	metadata, err := nn.ReadMetadata(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		// A run that was killed before its first checkpoint must still agree with its best weights.
		if best, found := s.trainedBest(); found {
			return settingsIn(best)
		}
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot resume %s: %w", s.Dir, err)
	}
	return settingsIn(metadata)
}

func settingsIn(metadata map[string]string) (settings map[string]string, err error) {
	text, current := metadata[settingsKey]
	if !current {
		return migrate(metadata), nil
	}
	return settings, fail("the settings that it records", json.Unmarshal([]byte(text), &settings))
}

// OptimizerSettings returns those of an optimiser, for Loop.Settings.
func OptimizerSettings(cfg nn.OptimizerConfig) map[string]string {
	settings := map[string]string{"Optimizer.Matrices": "", "Optimizer.Groups": ""}
	for name, value := range cfg.Settings() {
		settings["Optimizer."+name] = value
	}
	return settings
}

func (r *run) gatherSettings() (settings map[string]string, err error) {
	settings = map[string]string{}
	maps.Copy(settings, r.loop.Settings)
	maps.Copy(settings, r.Settings)
	model := r.loop.Model
	own := model.Names()
	if _, adapted := model.Adapter(); adapted {
		own = model.Trainable()
		base := slices.DeleteFunc(model.Names(), func(name string) bool { return slices.Contains(own, name) })
		if settings[baseSetting], err = DigestOfWeights(model, base); err != nil {
			return nil, err
		}
	}
	settings[startSetting], err = DigestOfWeights(model, own)
	return settings, err
}

// matchSettings refuses a checkpoint of another run.
func (r *run) matchSettings(metadata map[string]string) error {
	recorded, err := settingsIn(metadata)
	if err != nil {
		return err
	}
	// A model that is this very checkpoint, as after an earlier call of Run, may go on too.
	given := r.loop.Model.Metadata
	r.continues = given[stepKey] == metadata[stepKey] && given[settingsKey] == metadata[settingsKey]
	if start, known := recorded[startSetting]; r.continues && known {
		r.settings[startSetting] = start
	}
	// The caller's come first, so that a difference is reported in their words. Sorted backwards,
	// words such as "the command" come before flags, and explain their differences.
	names := slices.Sorted(maps.Keys(r.settings))
	names = append(names, slices.Sorted(maps.Keys(r.Settings))...)
	for _, name := range slices.Backward(names) {
		if was, known := recorded[name]; known && was != r.settings[name] {
			return fmt.Errorf("%s was %q, and is now %q", name, was, r.settings[name])
		}
	}
	return nil
}

// DigestOfWeights returns a digest of some of a model's tensors, for a setting. It rounds them to
// bfloat16, in which a device may hold weights that do not train, so that a run can resume on another device.
func DigestOfWeights(model *nn.Model, names []string) (string, error) {
	hash := sha256.New()
	var data []byte
	for _, name := range slices.Sorted(slices.Values(names)) {
		weight, err := model.Weight(name)
		if err != nil {
			return "", err
		}
		data = append(data[:0], name...)
		for _, x := range weight.Float32s() {
			bits := math.Float32bits(x)
			data = binary.LittleEndian.AppendUint16(data, uint16((bits+0x7fff+bits>>16&1)>>16))
		}
		hash.Write(data)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
}
