package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"unsafe"

	"github.com/nlpodyssey/safetensors"

	"github.com/logitless/logitless/internal/hostmem"
	"github.com/logitless/logitless/internal/kernel"
)

// ErrNotFinite means that a tensor has a NaN or an infinity.
var ErrNotFinite = errors.New("NaN or infinite")

// Spec is a tensor that a model has.
type Spec struct {
	Name  string
	Shape []int
}

func elements(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}

// Match checks that t holds those tensors, readably, and no others. source says what calls for them.
func (t *Tensors) Match(specs []Spec, source string) error {
	wanted := map[string]bool{}
	for _, spec := range specs {
		switch s, ok := t.ByName[spec.Name]; {
		case !ok:
			return fmt.Errorf("%s: it lacks tensor %s, which %s calls for", t.Path, spec.Name, source)
		case !slices.Equal(s.Shape, spec.Shape):
			return fmt.Errorf("%s: tensor %s has shape %v, but %s calls for %v", s.path, s.name, s.Shape, source, spec.Shape)
		case !s.readable():
			return s.unreadable()
		}
		wanted[spec.Name] = true
	}
	for _, name := range t.Names() {
		if s := t.ByName[name]; !wanted[name] {
			return fmt.Errorf("%s: it holds tensor %s, which %s has no place for", s.path, s.name, source)
		}
	}
	return nil
}

func (s Stored) readable() bool {
	return s.dtype == safetensors.F32 || s.dtype == safetensors.BF16 || s.dtype == safetensors.F16
}

func (s Stored) unreadable() error {
	return fmt.Errorf("%s: tensor %s is %v, which is not supported: want F32, BF16 or F16", s.path, s.name, s.dtype)
}

// Read returns a tensor's values, which are finite, as float32 or bfloat16. The
// next Read reuses the memory, so the host never holds more than the largest tensor.
func (t *Tensors) Read(name string) (kernel.Buffer, error) {
	s, ok := t.ByName[name]
	if !ok {
		return kernel.Buffer{}, fmt.Errorf("%s: it lacks tensor %s", t.Path, name)
	}
	if !s.readable() {
		return kernel.Buffer{}, s.unreadable()
	}
	values, err := t.room(s)
	if err != nil {
		return values, InFile(s.path, err)
	}
	raw := values.Bytes()[values.Size()-int(s.data.Size()):] // float16 is widened from the upper half
	if _, err := io.ReadFull(io.NewSectionReader(s.data, 0, s.data.Size()), raw); err != nil {
		return values, fmt.Errorf("%s: tensor %s: %w", s.path, s.name, err)
	}
	if s.dtype == safetensors.F16 {
		for i, wide := 0, kernel.View[float32](values); i < len(wide); i++ {
			wide[i] = fromFloat16(uint16(raw[2*i]) | uint16(raw[2*i+1])<<8)
		}
	}
	return values, InFile(s.path, CheckFinite(s.name, values))
}

// words returns how many float32s of memory a tensor takes when read.
func (s Stored) words() int {
	if s.dtype == safetensors.BF16 {
		return (elements(s.Shape) + 1) / 2
	}
	return elements(s.Shape)
}

func (t *Tensors) scratchBytes() (size int) {
	for _, s := range t.ByName {
		if s.readable() {
			size = max(size, 4*s.words())
		}
	}
	return size
}

func (t *Tensors) room(s Stored) (kernel.Buffer, error) {
	if len(t.scratch) < s.words() {
		if err := hostmem.Check(int64(t.scratchBytes())); err != nil {
			return kernel.Buffer{}, err
		}
		t.scratch = make([]float32, t.scratchBytes()/4)
	}
	if s.dtype == safetensors.BF16 {
		return kernel.Host(unsafe.Slice((*kernel.BF16)(unsafe.Pointer(unsafe.SliceData(t.scratch))), elements(s.Shape))), nil
	}
	return kernel.Host(t.scratch[:s.words()]), nil
}

func fromFloat16(h uint16) float32 {
	sign, rest := uint32(h>>15)<<31, uint32(h&0x7fff)<<13
	if h&0x7c00 == 0x7c00 {
		return math.Float32frombits(sign | 0x7f800000 | rest)
	}
	return math.Float32frombits(sign|rest) * 0x1p112 // the exponents' biases are 15 and 127
}

// CheckFinite returns an ErrNotFinite that names the first such element of a tensor.
func CheckFinite(name string, host kernel.Buffer) error {
	var at int
	if host.Type == kernel.Float32 {
		at = slices.IndexFunc(kernel.View[float32](host), func(x float32) bool { return math.Float32bits(x)&0x7f800000 == 0x7f800000 })
	} else {
		at = slices.IndexFunc(kernel.View[kernel.BF16](host), func(x kernel.BF16) bool { return x&0x7f80 == 0x7f80 })
	}
	if at >= 0 {
		return fmt.Errorf("element %d of tensor %s is %w", at, name, ErrNotFinite)
	}
	return nil
}

// Equal reports whether two tensors are stored alike.
func Equal(a, b Stored) bool {
	if a.dtype != b.dtype || !slices.Equal(a.Shape, b.Shape) {
		return false
	}
	digestA, errA := digestOf(a.data, a.data.Size())
	digestB, errB := digestOf(b.data, b.data.Size())
	return errA == nil && errB == nil && bytes.Equal(digestA, digestB)
}

// Digest returns the SHA-256 of a file that Open opened.
func (t *Tensors) Digest() ([]byte, error) { return digestOf(t.files[0], math.MaxInt64) }

func digestOf(r io.ReaderAt, size int64) ([]byte, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, io.NewSectionReader(r, 0, size))
	return hash.Sum(nil), err
}
