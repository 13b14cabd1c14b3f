package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/nlpodyssey/safetensors"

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
			return fmt.Errorf("%s: tensor %s has shape %v, but %s calls for %v",
				s.path, s.name, s.Shape, source, spec.Shape)
		case !s.readable():
			return s.unreadable()
		}
		wanted[spec.Name] = true
	}
	for _, name := range t.Names() {
		if !wanted[name] {
			s := t.ByName[name]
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

// pieceLen is how many elements of a tensor are in memory at once.
const pieceLen = 1 << 18

// Read passes a tensor's values to use, in pieces that start at element first. They
// are finite, are float32 or bfloat16, and last until use returns.
func (t *Tensors) Read(name string, use func(first int, piece kernel.Buffer) error) error {
	if t.Interrupted != nil && t.Interrupted() != nil {
		return t.Interrupted()
	}
	s, ok := t.ByName[name]
	if !ok {
		return fmt.Errorf("%s: it lacks tensor %s", t.Path, name)
	}
	if !s.readable() {
		return s.unreadable()
	}
	for first, size := 0, elements(s.Shape); first < size; first += pieceLen {
		piece := t.room(s.dtype, min(pieceLen, size-first))
		if err := s.read(first, piece); err != nil {
			return InFile(s.path, err)
		}
		if err := use(first, piece); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tensors) room(dtype safetensors.DType, n int) kernel.Buffer {
	buffer, as := &t.float32s, kernel.Float32
	if dtype == safetensors.BF16 {
		buffer, as = &t.bfloat16s, kernel.BFloat16
	}
	if buffer.Len < n {
		*buffer = kernel.NewHost(as, min(2*n, pieceLen))
	}
	return buffer.Slice(0, n)
}

func (s Stored) read(first int, piece kernel.Buffer) error {
	width := int(s.dtype.Size())
	raw := piece.Bytes()[piece.Size()-width*piece.Len:] // float16 is widened from the upper half
	if n, err := s.data.ReadAt(raw, int64(first)*int64(width)); n < len(raw) {
		return fmt.Errorf("tensor %s: %w", s.name, err)
	}
	if s.dtype == safetensors.F16 {
		for i, values := 0, kernel.View[float32](piece); i < len(values); i++ {
			values[i] = fromFloat16(binary.LittleEndian.Uint16(raw[2*i:]))
		}
	}
	return checkFinite(s.name, first, piece)
}

func fromFloat16(h uint16) float32 {
	sign, rest := uint32(h>>15)<<31, uint32(h&0x7fff)<<13
	if h&0x7c00 == 0x7c00 {
		return math.Float32frombits(sign | 0x7f800000 | rest)
	}
	return math.Float32frombits(sign|rest) * 0x1p112 // the exponents' biases are 15 and 127
}

// CheckFinite returns an ErrNotFinite that names the first such element of a tensor.
func CheckFinite(name string, host kernel.Buffer) error { return checkFinite(name, 0, host) }

func checkFinite(name string, first int, host kernel.Buffer) error {
	var at int
	if host.Type == kernel.Float32 {
		at = slices.IndexFunc(kernel.View[float32](host), func(x float32) bool {
			return math.Float32bits(x)&0x7f800000 == 0x7f800000
		})
	} else {
		at = slices.IndexFunc(kernel.View[kernel.BF16](host), func(x kernel.BF16) bool { return x&0x7f80 == 0x7f80 })
	}
	if at >= 0 {
		return fmt.Errorf("element %d of tensor %s is %w", first+at, name, ErrNotFinite)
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
