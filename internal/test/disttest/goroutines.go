package disttest

import (
	"errors"
	"slices"
	"sync"
	"time"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// goroutineRank is a Group whose ranks are goroutines.
type goroutineRank struct {
	rank  int
	links [][]chan []byte // by sender and receiver
}

// OnGoroutines runs work on each rank of a new group that needs no MPI, and waits for all.
func OnGoroutines(size int, work func(dist.Group)) {
	links := make([][]chan []byte, size)
	for from := range links {
		for range size {
			links[from] = append(links[from], make(chan []byte, 2))
		}
	}
	var wg sync.WaitGroup
	for rank := range size {
		wg.Go(func() { work(&goroutineRank{rank: rank, links: links}) })
	}
	wg.Wait()
}

func (g *goroutineRank) Rank() int { return g.rank }
func (g *goroutineRank) Size() int { return len(g.links) }

func (g *goroutineRank) exchange(dst []byte, part func(to int) []byte) (err error) {
	for to, link := range g.links[g.rank] {
		link <- slices.Clone(part(to))
	}
	for from := range g.links {
		select {
		case got := <-g.links[from][g.rank]:
			if len(got) != len(part(from)) {
				err = errors.New("the ranks' sizes differ")
			}
			dst = dst[copy(dst, got):]
		case <-time.After(30 * time.Second):
			return errors.New("a rank never came")
		}
	}
	return err
}

func (g *goroutineRank) AllGather(dst, src []byte) error {
	return g.exchange(dst, func(int) []byte { return src })
}

func (g *goroutineRank) AllToAll(dst, src []byte) error {
	size := len(src) / g.Size()
	return g.exchange(dst, func(to int) []byte { return src[to*size:][:size] })
}

func (g *goroutineRank) Sum(t tensor.Tensor) error {
	return new(graph.Stager).Update(t, func(b kernel.Buffer, err error) error {
		all := kernel.NewHost(b.Type, b.Len*g.Size())
		if err := errors.Join(err, g.AllGather(all.Bytes(), b.Bytes())); err != nil {
			return err
		}
		clear(b.Bytes())
		for i := range all.Len {
			b.Set(i%b.Len, b.At(i%b.Len)+all.At(i))
		}
		return nil
	})
}
