// Package disttest holds the tests that every dist.Group must pass. Each rank
// runs the same ones, in the same order.
package disttest

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/test/testenv"
)

// rank is one process of a test.
type rank struct {
	dist.Group
	env testenv.Env
}

// Run tests a group, and the sharded head and the data-parallel step on it.
func Run(t *testing.T, g dist.Group, env testenv.Env) {
	r := rank{g, env}
	for _, test := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"Collectives", r.collectives},
		{"InPlace", r.inPlace},
		{"Mismatch", r.mismatch},
		{"Reference", r.reference},
		{"Selection", r.selection},
		{"TiedArgmax", r.tiedArgmax},
		{"Candidates", r.candidates},
		{"Logits", r.logits},
		{"Order", r.order},
		{"Disagreement", r.disagreement},
		{"DataParallel", r.dataParallel},
	} {
		t.Run(test.name, test.run)
	}
}

func (r rank) last() bool { return r.Rank() == r.Size()-1 }

func (r rank) collectives(t *testing.T) {
	me, size := byte(r.Rank()), r.Size()
	var gathered, sent, swapped []byte
	for other := range byte(size) {
		gathered = append(gathered, other, 9)
		sent = append(sent, me, other)
		swapped = append(swapped, other, me)
	}
	got := make([]byte, 2*size)
	require.NoError(t, r.AllGather(got, []byte{me, 9}))
	require.Equal(t, gathered, got)
	require.NoError(t, r.AllToAll(got, sent))
	require.Equal(t, swapped, got)
	require.NoError(t, r.AllGather(nil, nil))

	g := r.env.Graph(t)
	n := float64(size)
	own := slices.Repeat([]float64{float64(me), 0.5}, 5000)
	want := slices.Repeat([]float64{n * (n - 1) / 2, n / 2}, 5000)
	for _, node := range []*gorgonia.Node{g.Floats("host", own), g.Resident("device", own)} {
		require.NoError(t, r.Sum(node.Value().(tensor.Tensor)))
		require.Equal(t, want, g.Values(node))
	}
	sums, err := dist.Sum(r, float64(me), 0.5)
	require.NoError(t, err)
	require.Equal(t, want[:2], sums)
}

// inPlace gives dst and src the same memory, or nearly, in parts small and large.
func (r rank) inPlace(t *testing.T) {
	for _, c := range []struct{ part, shift int }{{2, 0}, {2, 1}, {1 << 16, 0}, {1 << 16, 100}} {
		part := func(from, to int) []byte { return bytes.Repeat([]byte{byte(from), byte(to)}, c.part/2) }
		var sent, swapped, gathered []byte
		for other := range r.Size() {
			sent = append(sent, part(r.Rank(), other)...)
			swapped = append(swapped, part(other, r.Rank())...)
			gathered = append(gathered, part(other, 0)...)
		}
		memory := make([]byte, c.shift+len(sent))
		src, dst := memory[:len(sent)], memory[c.shift:]
		copy(src, sent)
		require.NoError(t, r.AllToAll(dst, src))
		assert.True(t, bytes.Equal(swapped, dst), "AllToAll with %+v", c)
		copy(src, sent)
		require.NoError(t, r.AllGather(dst, src[:c.part]))
		assert.True(t, bytes.Equal(gathered, dst), "AllGather with %+v", c)
	}
}

func (r rank) mismatch(t *testing.T) {
	if r.Size() == 1 {
		return
	}
	n := 1 + r.Rank()
	g := r.env.Graph(t)
	require.Error(t, r.AllGather(make([]byte, n*r.Size()), bytes.Repeat([]byte{1}, n)))
	require.Error(t, r.Sum(g.Resident("x", make([]float64, n)).Value().(tensor.Tensor)))

	var own error
	if r.last() {
		own = errors.New("the disk is full")
	}
	require.ErrorContains(t, dist.Agree(r, dist.Agree(dist.Alone(), own)), "the disk is full")
	require.NoError(t, dist.Agree(r, nil), "the group is still usable")
}
