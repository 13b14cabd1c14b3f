package checkpoint

import (
	"io"

	"github.com/nlpodyssey/safetensors"

	"github.com/logitless/logitless/internal/kernel"
)

// Source is a tensor to write.
type Source struct {
	Spec
	Values kernel.Buffer
}

// WriteTensors writes a safetensors file in float32 or bfloat16, with tensors that
// must be finite. They are fetched from memory one at a time.
func WriteTensors(
	w io.Writer, memory kernel.Memory, dtype kernel.DType, sources []Source, metadata map[string]string,
) error {
	f := &fetcher{memory: memory}
	views := map[string]view{}
	largest := 0
	for _, s := range sources {
		views[s.Name] = view{s, f}
		largest = max(largest, s.Values.Len)
	}
	f.scratch = kernel.NewHost(dtype, largest)
	err := safetensors.SerializeToWriter(views, metadata, w)
	if f.err != nil {
		return f.err
	}
	return err
}

// fetcher keeps the first failure, since the library's views cannot return one.
type fetcher struct {
	memory  kernel.Memory
	scratch kernel.Buffer
	err     error
}

type view struct {
	source Source
	*fetcher
}

func (v view) DType() safetensors.DType {
	if v.scratch.Type == kernel.BFloat16 {
		return safetensors.BF16
	}
	return safetensors.F32
}

func (v view) Shape() (shape []uint64) {
	for _, d := range v.source.Shape {
		shape = append(shape, uint64(d))
	}
	return shape
}

func (v view) DataLen() uint64 { return uint64(v.source.Values.Len) * v.DType().Size() }

func (v view) Data() []byte {
	if v.err != nil {
		return nil
	}
	host := v.scratch.Slice(0, v.source.Values.Len)
	if v.err = v.memory.Copy(host, v.source.Values); v.err == nil {
		v.err = CheckFinite(v.source.Name, host)
	}
	return host.Bytes()
}
