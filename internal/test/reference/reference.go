// Package reference loads the values in testdata/ that other implementations
// computed. testdata/README.md describes them.
package reference

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
)

// File is a set of cases that share their inputs.
type File struct {
	Source string            `json:"source"`
	Inputs map[string]Tensor `json:"inputs"`
	Cases  []Case            `json:"cases"`
}

// Case is one computation on a File's inputs.
type Case struct {
	Name   string            `json:"name"`
	Params Params            `json:"params"`
	Want   map[string]Tensor `json:"want"`
}

// Params are the settings of a Case. One that the file leaves out is zero.
type Params struct {
	// These say that the input of that name is used.
	Bias            bool `json:"bias"`
	RowTemperature  bool `json:"row_temperature"`
	RowTopP         bool `json:"row_top_p"`
	Weights         bool `json:"weights"`
	TokenAdvantages bool `json:"token_advantages"`

	Temperature float64 `json:"temperature"`
	Scale       float64 `json:"scale"`
	Softcap     float64 `json:"softcap"`
	Vocab       int     `json:"vocab"`
	AllOutputs  bool    `json:"all_outputs"`
	LogProbs    bool    `json:"logprobs"`
	K           int     `json:"k"`

	LabelSmoothing float64 `json:"label_smoothing"`
	ZLoss          float64 `json:"z_loss"`
	Mix            float64 `json:"mix"`

	Objective    string  `json:"objective"`   // clipped, sapo or cispo
	Aggregation  string  `json:"aggregation"` // token_mean, sequence_mean or constant
	Ratio        string  `json:"ratio"`       // sequence, or empty for a ratio per token
	KL           string  `json:"kl"`          // k3 or k3_corrected
	OnPolicy     bool    `json:"on_policy"`
	ClipLow      float64 `json:"clip_low"`
	ClipHigh     float64 `json:"clip_high"`
	DualClip     float64 `json:"dual_clip"`
	MaxWeight    float64 `json:"max_weight"`
	Beta         float64 `json:"beta"`
	EntropyBonus float64 `json:"entropy_bonus"`
	Normalizer   float64 `json:"normalizer"`
	MaxLength    int     `json:"max_length"`
}

// Tensor is a row-major array. A scalar has an empty Shape and one element.
type Tensor struct {
	Shape []int
	Data  []float64
}

// UnmarshalJSON reads null as −Inf, which JSON has no number for.
func (t *Tensor) UnmarshalJSON(text []byte) error {
	var raw struct {
		Shape []int      `json:"shape"`
		Data  []*float64 `json:"data"`
	}
	if err := json.Unmarshal(text, &raw); err != nil {
		return err
	}
	size := 1
	for _, n := range raw.Shape {
		size *= n
	}
	if size != len(raw.Data) {
		return fmt.Errorf("a tensor of shape %v has %d elements", raw.Shape, len(raw.Data))
	}
	t.Shape = raw.Shape
	t.Data = make([]float64, size)
	for i, x := range raw.Data {
		t.Data[i] = math.Inf(-1)
		if x != nil {
			t.Data[i] = *x
		}
	}
	return nil
}

// As returns a copy of t's elements in another type.
func As[T int | int32 | int64 | float32 | float64](t Tensor) []T {
	out := make([]T, len(t.Data))
	for i, x := range t.Data {
		out[i] = T(x)
	}
	return out
}

// Load reads testdata/<name>.json from the nearest directory, at or above the
// working one, that has it.
func Load(name string) (*File, error) {
	path, err := find(filepath.Join("testdata", name+".json"))
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields() // a param that no test sees would go unchecked
	var file File
	if err := decoder.Decode(&file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &file, nil
}

func find(relative string) (string, error) {
	start, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for dir := start; ; dir = filepath.Dir(dir) {
		path := filepath.Join(dir, relative)
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
		if dir == filepath.Dir(dir) {
			return "", fmt.Errorf("no %s in %s or above it", relative, start)
		}
	}
}
