package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/rand/v2"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/models"
)

// GGUF's numbers for the types of values and of tensors.
const (
	ggufUint32, ggufFloat32, ggufString = 4, 6, 8
	tensorFloat32, tensorBFloat16       = 0, 30

	ggufAlignment = 32
)

// gguf is the header of a file in llama.cpp's format.
type gguf struct {
	values, tensors []byte
	valueCount      int
	data            []kernel.Buffer
	size            int // of data, in bytes
}

var littleEndian = binary.LittleEndian

func appendString(b []byte, s string) []byte {
	return append(littleEndian.AppendUint64(b, uint64(len(s))), s...)
}

func (g *gguf) key(name string, kind uint32) []byte {
	g.valueCount++
	return littleEndian.AppendUint32(appendString(g.values, name), kind)
}

// tensor adds one whose size is a multiple of the alignment. Its fastest dimension comes first.
func (g *gguf) tensor(name string, values kernel.Buffer, sizes ...int) {
	b := littleEndian.AppendUint32(appendString(g.tensors, name+".weight"), uint32(len(sizes)))
	count := 1
	for _, size := range sizes {
		b = littleEndian.AppendUint64(b, uint64(size))
		count *= size
	}
	types := map[kernel.DType]uint32{kernel.Float32: tensorFloat32, kernel.BFloat16: tensorBFloat16}
	b = littleEndian.AppendUint32(b, types[values.Type])
	g.tensors = littleEndian.AppendUint64(b, uint64(g.size))
	g.data = append(g.data, values.Slice(0, count))
	g.size += count * values.Type.Size()
}

// writeGGUF writes a model with random weights, a tied head and no tokenizer.
func writeGGUF(out io.Writer, m models.Llama, bfloat16 bool) error {
	var g gguf
	g.values = appendString(g.key("general.architecture", ggufString), "llama")
	g.values = appendString(g.key("tokenizer.ggml.model", ggufString), "none")
	g.values = littleEndian.AppendUint32(g.key("llama.attention.layer_norm_rms_epsilon", ggufFloat32),
		math.Float32bits(1e-5))
	for name, n := range map[string]int{
		"vocab_size": m.Vocab, "context_length": m.Context, "embedding_length": m.Hidden, "block_count": m.Layers,
		"feed_forward_length": m.FeedForward, "attention.head_count": m.Heads, "attention.head_count_kv": m.KVHeads,
	} {
		g.values = littleEndian.AppendUint32(g.key("llama."+name, ggufUint32), uint32(n))
	}
	g.addTensors(m, bfloat16)

	header := littleEndian.AppendUint64([]byte("GGUF\x03\x00\x00\x00"), uint64(len(g.data)))
	header = littleEndian.AppendUint64(header, uint64(g.valueCount))
	header = append(append(header, g.values...), g.tensors...)
	_, err := out.Write(append(header, make([]byte, -len(header)&(ggufAlignment-1))...))
	for i := 0; i < len(g.data) && err == nil; i++ {
		_, err = out.Write(g.data[i].Bytes())
	}
	return err
}

func (g *gguf) addTensors(m models.Llama, bfloat16 bool) {
	values := make([]float32, m.Hidden*max(m.Vocab, m.FeedForward))
	random := rand.New(rand.NewPCG(0, 0))
	rounded := make([]kernel.BF16, len(values))
	ones := make([]float32, m.Hidden)
	for i := range values {
		values[i] = float32(0.02 * random.NormFloat64())
		ones[i%m.Hidden] = 1
		rounded[i] = kernel.ToBF16(values[i])
	}
	weights := kernel.Host(values)
	keys := m.Hidden / m.Heads * m.KVHeads
	if bfloat16 {
		weights = kernel.Host(rounded)
	}
	g.tensor("token_embd", weights, m.Hidden, m.Vocab)
	g.tensor("output_norm", kernel.Host(ones), m.Hidden)
	for layer := range m.Layers {
		prefix := fmt.Sprintf("blk.%d.", layer)
		g.tensor(prefix+"attn_norm", kernel.Host(ones), m.Hidden)
		g.tensor(prefix+"attn_q", weights, m.Hidden, m.Hidden)
		g.tensor(prefix+"attn_k", weights, m.Hidden, keys)
		g.tensor(prefix+"attn_v", weights, m.Hidden, keys)
		g.tensor(prefix+"attn_output", weights, m.Hidden, m.Hidden)
		g.tensor(prefix+"ffn_norm", kernel.Host(ones), m.Hidden)
		g.tensor(prefix+"ffn_gate", weights, m.Hidden, m.FeedForward)
		g.tensor(prefix+"ffn_up", weights, m.Hidden, m.FeedForward)
		g.tensor(prefix+"ffn_down", weights, m.FeedForward, m.Hidden)
	}
}
