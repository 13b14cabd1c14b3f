package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/nlpodyssey/safetensors"

	"github.com/logitless/logitless/internal/kernel"
)

// maxHeaderBytes is the format's own limit.
const maxHeaderBytes = 100_000_000

// Tensors is one safetensors file, or several shards, of which only the headers
// are in memory. The files stay open, so a save that replaces them changes nothing.
type Tensors struct {
	Path     string // of the file, or of the shards' index
	Metadata map[string]string
	ByName   map[string]Stored

	// Interrupted, if set, is asked before each tensor is read, and its error ends the reading.
	Interrupted func() error

	files               []*os.File
	float32s, bfloat16s kernel.Buffer // for Read
}

// Stored is a tensor in a file.
type Stored struct {
	Shape []int

	name  string // as the file has it
	dtype safetensors.DType
	path  string
	data  *io.SectionReader
}

// OpenWeights opens the weights of a whole model, in one file or in shards.
func OpenWeights(dir string) (*Tensors, error) {
	if Has(dir, WeightsFile) || !Has(dir, IndexFile) {
		t, err := Open(filepath.Join(dir, WeightsFile))
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w (PyTorch's pickles and GGUF files are not supported)", err)
		}
		return t, err
	}
	shards, err := Shards(dir)
	if err != nil {
		return nil, err
	}
	t := &Tensors{Path: filepath.Join(dir, IndexFile), ByName: map[string]Stored{}}
	for _, shard := range shards {
		if err = t.add(filepath.Join(dir, shard)); errors.Is(err, fs.ErrNotExist) {
			// This is damage, and must not pass for a folder that has no checkpoint yet.
			err = fmt.Errorf("%s: it names the shard %s, which is missing", t.Path, shard)
		}
		if err != nil {
			t.Close()
			return nil, err
		}
	}
	return t, nil
}

// Open opens one file.
func Open(path string) (*Tensors, error) {
	t := &Tensors{Path: path, ByName: map[string]Stored{}}
	if err := t.add(path); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close releases the files. It may be called on nil.
func (t *Tensors) Close() {
	if t == nil {
		return
	}
	for _, file := range t.files {
		_ = file.Close() // it was only read
	}
	t.files = nil
}

// Stat describes the file that Open opened, whatever has taken its name since.
func (t *Tensors) Stat() (fs.FileInfo, error) { return t.files[0].Stat() }

// Names lists the tensors, sorted.
func (t *Tensors) Names() []string { return slices.Sorted(maps.Keys(t.ByName)) }

// Rename changes the names by which tensors are found. A new name of "" drops one.
func (t *Tensors) Rename(rename func(string) string) error {
	renamed := map[string]Stored{}
	for _, name := range t.Names() {
		to := rename(name)
		if to == "" {
			continue
		}
		if other, taken := renamed[to]; taken {
			return fmt.Errorf("%s: it holds both %s and %s, which are one tensor", t.Path, other.name, name)
		}
		renamed[to] = t.ByName[name]
	}
	t.ByName = renamed
	return nil
}

func (t *Tensors) add(path string) error {
	if _, err := sizeOf(path); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	t.files = append(t.files, file)
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return InFile(path, t.addHeader(path, io.NewSectionReader(file, 0, info.Size())))
}

func (t *Tensors) addHeader(path string, file *io.SectionReader) error {
	header, start, err := readHeader(file)
	if errors.Is(err, errLFSPointer) {
		return err
	}
	if err == nil {
		err = checkExtents(header.Tensors(), uint64(file.Size()-start))
	}
	if err != nil {
		return fmt.Errorf("it is truncated or damaged (%d bytes): %w", file.Size(), err)
	}
	if t.Metadata == nil {
		t.Metadata = header.Metadata()
	}
	for name, info := range header.Tensors() {
		if other, taken := t.ByName[name]; taken {
			return fmt.Errorf("it holds tensor %s, and so does %s", name, other.path)
		}
		first, end := int64(info.DataOffsets[0]), int64(info.DataOffsets[1])
		s := Stored{name: name, dtype: info.DType, path: path, data: io.NewSectionReader(file, start+first, end-first)}
		for _, d := range info.Shape {
			s.Shape = append(s.Shape, int(d))
		}
		t.ByName[name] = s
	}
	return nil
}

// readHeader also returns where the tensors start.
func readHeader(file *io.SectionReader) (header safetensors.Metadata, start int64, err error) {
	first := make([]byte, 32)
	n, _ := file.ReadAt(first, 0)
	length := binary.LittleEndian.Uint64(first)
	switch {
	case isLFSPointer(first):
		return header, 0, errLFSPointer
	case length > maxHeaderBytes:
		return header, 0, fmt.Errorf("header too large: %d bytes", length)
	case n < 8 || int64(length) > file.Size()-8:
		return header, 0, errors.New("it ends within its header")
	}
	text := make([]byte, length)
	if _, err := file.ReadAt(text, 8); err != nil {
		return header, 0, err
	}
	return header, 8 + int64(length), json.Unmarshal(text, &header)
}

// checkExtents checks that each tensor has the bytes that its shape calls for, and
// that together they cover the data exactly.
func checkExtents(tensors map[string]*safetensors.TensorInfo, size uint64) error {
	names := slices.SortedFunc(maps.Keys(tensors), func(a, b string) int {
		return slices.Compare(tensors[a].DataOffsets[:], tensors[b].DataOffsets[:])
	})
	var end uint64
	for _, name := range names {
		info := tensors[name]
		bytes := float64(info.DType.Size()) // exact for any file, and never wraps around
		for _, d := range info.Shape {
			bytes *= float64(d)
		}
		switch at := info.DataOffsets; {
		case at[1] > size:
			return fmt.Errorf("tensor %s ends %d bytes beyond it", name, at[1]-size)
		case at[0] != end || at[1] < end || bytes != float64(at[1]-end) || bytes > math.MaxInt:
			return fmt.Errorf("tensor %s, of shape %v, does not fit its offsets %v", name, info.Shape, at)
		}
		end = info.DataOffsets[1]
	}
	if end != size {
		return fmt.Errorf("%d bytes follow its last tensor", size-end)
	}
	return nil
}
