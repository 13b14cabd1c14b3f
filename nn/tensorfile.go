package nn

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/nlpodyssey/safetensors"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// tensorFile is a safetensors file in memory. Like the format, it is little-endian.
type tensorFile struct {
	metadata map[string]string
	tensors  map[string]*safetensors.TensorInfo
	data     []byte
}

// group is a set of tensors that a file holds under a prefix: the weights, or a moment.
type group struct {
	prefix  string
	tensors []*params.Tensor
	read    func(*params.Tensor) kernel.Buffer
	write   func(t *params.Tensor, host kernel.Buffer) error
}

func (m *Model) weights(prefix string) group {
	return group{prefix, m.tensors(), m.store.Value, m.store.Write}
}

func (o *AdamW) moment(prefix string, v params.View) group {
	m := o.model
	return group{
		prefix, slices.DeleteFunc(m.tensors(), func(t *params.Tensor) bool { return !m.trains(t) }),
		func(t *params.Tensor) kernel.Buffer { return v.Of(t) },
		func(t *params.Tensor, host kernel.Buffer) error { return m.store.Backend.Copy(v.Of(t), host) },
	}
}

const (
	embeddingName = "model.embed_tokens.weight"
	headName      = "lm_head.weight"
)

var storedTypes = map[safetensors.DType]kernel.DType{safetensors.F32: kernel.Float32, safetensors.BF16: kernel.BFloat16}

func parseTensors(data []byte) (tensorFile, error) {
	// This checks that the header's shapes and offsets cover the file exactly.
	headerSize, header, err := safetensors.ReadMetadata(data)
	if err != nil {
		return tensorFile{}, fmt.Errorf("it is truncated or damaged (%d bytes): %w", len(data), err)
	}
	f := tensorFile{metadata: header.Metadata(), tensors: header.Tensors(), data: data[8+headerSize:]}
	// The library's sum of offsets can wrap around.
	for name, info := range f.tensors {
		if info.DataOffsets[1] > uint64(len(f.data)) {
			return f, fmt.Errorf("it is truncated or damaged (%d bytes): tensor %s ends beyond it", len(data), name)
		}
	}
	if version, ours := f.metadata[versionKey]; ours && version != formatVersion {
		return f, fmt.Errorf("it has format version %.20s, but this release reads version %s", version, formatVersion)
	}
	return f, nil
}

func (f tensorFile) bytes(name string) []byte {
	at := f.tensors[name].DataOffsets
	return f.data[at[0]:at[1]]
}

// match checks that the file holds the tensors of the groups, and no others.
func (f tensorFile) match(groups ...group) error {
	others := maps.Clone(f.tensors)
	for _, g := range groups {
		for _, t := range g.tensors {
			name := g.prefix + t.Name
			switch info := others[name]; {
			case info == nil:
				return fmt.Errorf("it lacks tensor %s, which %s calls for", name, configName)
			case !slices.Equal(info.Shape, shapeOf(t)):
				return fmt.Errorf("tensor %s has shape %v, but %s calls for %v", name, info.Shape, configName, shapeOf(t))
			case storedTypes[info.DType] == 0:
				return fmt.Errorf("tensor %s is %v, which is not supported: want F32 or BF16", name, info.DType)
			}
			delete(others, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(others)) {
		// Some writers add the rotary frequencies, or a tied head once more.
		spare := strings.HasSuffix(name, ".rotary_emb.inv_freq") ||
			name == headName && f.tensors[embeddingName] != nil && bytes.Equal(f.bytes(name), f.bytes(embeddingName))
		if !spare {
			return fmt.Errorf("it holds tensor %s, which %s has no place for", name, configName)
		}
	}
	return nil
}

// upload fills a group from a file that matches the model.
func (m *Model) upload(f tensorFile, g group) error {
	for _, t := range g.tensors {
		name := g.prefix + t.Name
		// A copy, since the file's bytes need not be aligned.
		host := kernel.NewHost(storedTypes[f.tensors[name].DType], t.Size())
		copy(host.Bytes(), f.bytes(name))
		if err := cmp.Or(checkFinite(name, host), g.write(t, host)); err != nil {
			return err
		}
	}
	return nil
}

func checkFinite(name string, host kernel.Buffer) error {
	bad := func(x float32) bool { return !(-math.MaxFloat32 <= x && x <= math.MaxFloat32) }
	var at int
	if host.Type == kernel.Float32 {
		at = slices.IndexFunc(kernel.View[float32](host), bad)
	} else {
		at = slices.IndexFunc(kernel.View[kernel.BF16](host), func(x kernel.BF16) bool { return bad(x.Float32()) })
	}
	if at >= 0 {
		return fmt.Errorf("element %d of tensor %s is %w", at, name, ErrNotFinite)
	}
	return nil
}

func shapeOf(t *params.Tensor) (shape []uint64) {
	for _, d := range t.Shape {
		shape = append(shape, uint64(d))
	}
	return shape
}

// lazyTensor is fetched as it is written, so the host holds one tensor at a time.
type lazyTensor struct {
	span  *params.Tensor
	dtype safetensors.DType
	fetch func() []byte
}

func (t lazyTensor) DType() safetensors.DType { return t.dtype }
func (t lazyTensor) Shape() []uint64          { return shapeOf(t.span) }
func (t lazyTensor) Data() []byte             { return t.fetch() }
func (t lazyTensor) DataLen() uint64          { return uint64(t.span.Size()) * t.dtype.Size() }

func (m *Model) writeTensors(w io.Writer, dtype safetensors.DType, metadata map[string]string, groups ...group) error {
	var failure error
	tensors := map[string]lazyTensor{}
	for _, g := range groups {
		for _, t := range g.tensors {
			tensors[g.prefix+t.Name] = lazyTensor{t, dtype, func() []byte {
				host := kernel.NewHost(storedTypes[dtype], t.Size())
				failure = cmp.Or(failure, m.store.Backend.Copy(host, g.read(t)), checkFinite(g.prefix+t.Name, host))
				return host.Bytes()
			}}
		}
	}
	err := safetensors.SerializeToWriter(tensors, metadata, w)
	return cmp.Or(failure, err)
}
