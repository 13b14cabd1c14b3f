package checkpoint

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

const sharded = "../../testdata/models/llama3"

func fileOf(header, data string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
}

func parse(data []byte) (*Tensors, error) {
	t := &Tensors{ByName: map[string]Stored{}}
	return t, t.addHeader("file", io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))
}

func TestEveryFloat16IsWidenedExactly(t *testing.T) {
	var data []byte
	var want []float32
	for h := range 1 << 16 {
		sign, exponent, fraction := float64(1-h>>15*2), h>>10&31, float64(h&1023)
		switch exponent {
		case 31:
			require.Equal(t, fraction == 0, math.IsInf(float64(fromFloat16(uint16(h))), int(sign)))
			require.Equal(t, fraction != 0, math.IsNaN(float64(fromFloat16(uint16(h)))))
			continue
		case 0:
			want = append(want, float32(sign*math.Ldexp(fraction, -24)))
		default:
			want = append(want, float32(sign*math.Ldexp(1024+fraction, exponent-25)))
		}
		data = binary.LittleEndian.AppendUint16(data, uint16(h))
	}
	file, err := parse(fileOf(`{"x":{"dtype":"F16","shape":[63488],"data_offsets":[0,126976]}}`, string(data)))
	require.NoError(t, err)
	got, err := readAll(file, "x")
	require.NoError(t, err)
	require.Equal(t, kernel.Host(want).Bytes(), got)
}

func readAll(file *Tensors, name string) (data []byte, err error) {
	err = file.Read(name, func(first int, piece kernel.Buffer) error {
		data = append(data[:first*piece.Type.Size()], piece.Bytes()...)
		return nil
	})
	return data, err
}

func TestTensorOfSeveralPiecesIsReadWhole(t *testing.T) {
	values := make([]float32, 2*pieceLen+3)
	for i := range values {
		values[i] = float32(i)
	}
	read := func() ([]byte, error) {
		header := fmt.Sprintf(`{"x":{"dtype":"F32","shape":[%d],"data_offsets":[0,%d]}}`, len(values), 4*len(values))
		file, err := parse(fileOf(header, string(kernel.Host(values).Bytes())))
		require.NoError(t, err)
		return readAll(file, "x")
	}
	got, err := read()
	require.NoError(t, err)
	require.True(t, bytes.Equal(kernel.Host(values).Bytes(), got))

	values[pieceLen+1] = float32(math.Inf(-1))
	_, err = read()
	require.ErrorContains(t, err, fmt.Sprintf("element %d of tensor x is NaN or infinite", pieceLen+1))
}

func TestDamagedHeadersAreRefused(t *testing.T) {
	const one = `"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}`
	for want, data := range map[string][]byte{
		"ends within its header":   fileOf("{"+one+"}", "")[:20],
		"a ends 1 bytes beyond it": fileOf("{"+one+"}", "123"),
		"1 bytes follow":           fileOf("{"+one+"}", "12345"),
		"does not fit its offsets [2 ": fileOf("{"+one+`,"b":{"dtype":"F32","shape":[1],"data_offsets":[2,6]}}`,
			"123456"),
		"shape [4294967296 ": fileOf(`{"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`, ""),
		"F8_E4M3":            fileOf(`{"a":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}}`, "1"),
		"git lfs pull":       []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"),
	} {
		_, err := parse(data)
		assert.ErrorContains(t, err, want)
	}
}

func TestDamagedShardsAreNamed(t *testing.T) {
	const first, second = "model-00001-of-00003.safetensors", "model-00002-of-00003.safetensors"
	index := func(text string) func() error {
		return func() error { return os.WriteFile(IndexFile, []byte(text), 0o600) }
	}
	source, err := filepath.Abs(sharded)
	require.NoError(t, err)
	for want, damage := range map[string]func() error{
		"the shard " + second + ", which is missing": func() error { return os.Remove(second) },
		second + ": it is truncated":                 func() error { return os.Truncate(second, 2000) },
		"and so does " + first: func() error {
			data, _ := os.ReadFile(first)
			return os.WriteFile(second, data, 0o600)
		},
		`"../x.safetensors", which is not`: index(`{"weight_map": {"a": "../x.safetensors"}}`),
		`"/x.safetensors", which is not`:   index(`{"weight_map": {"a": "/x.safetensors"}}`),
		"it has no weight_map":             index(`{"weight_map": []}`),
	} {
		t.Chdir(t.TempDir())
		require.NoError(t, os.CopyFS(".", os.DirFS(source)))
		require.NoError(t, damage())
		_, err := OpenWeights(".")
		assert.ErrorContains(t, err, want)
		assert.NotErrorIs(t, err, fs.ErrNotExist)
	}
}

// FuzzTensors requires a header that is accepted to account for every byte of its file.
func FuzzTensors(f *testing.F) {
	f.Add(fileOf(`{"__metadata__":{"k":"v"},"a":{"dtype":"F16","shape":[1,2],"data_offsets":[0,4]},`+
		`"b":{"dtype":"BF16","shape":[],"data_offsets":[4,6]},`+
		`"c":{"dtype":"F32","shape":[0],"data_offsets":[6,6]}}`, "123456"))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := parse(data)
		if err != nil {
			return
		}
		size := 8 + int64(binary.LittleEndian.Uint64(data))
		for name, s := range file.ByName {
			size += s.data.Size()
			if values, err := readAll(file, name); err == nil {
				require.GreaterOrEqual(t, int64(len(values)), s.data.Size())
			}
		}
		require.EqualValues(t, len(data), size)
	})
}

// FuzzIndex requires shards to lie in the index's folder, and an object to survive being written.
func FuzzIndex(f *testing.F) {
	f.Add([]byte(`{"metadata": {"total_size": [1e3]}, "weight_map": {"a": "1.safetensors", "b": "./2.safetensors"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		index, err := ParseObject(data)
		if err != nil {
			return
		}
		again, err := ParseObject(index.Bytes())
		require.NoError(t, err)
		require.Equal(t, index.Bytes(), again.Bytes())
		shards, _ := shardsOf(index)
		for _, shard := range shards {
			require.Equal(t, "folder", filepath.Dir(filepath.Join("folder", shard)))
		}
	})
}
