package nccl

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/disttest"
	"github.com/logitless/logitless/internal/test/testenv"
)

// fake is a communicator that sums through the host. Each call needs a few polls.
type fake struct {
	host    dist.Group
	backend kernel.Backend

	startErr, pollErr error
	hangs             bool
	finishing         func() // runs after the peers have got their sums

	polls, aborts int
	pending       kernel.Buffer
}

func (f *fake) newID(rank int) ([]byte, error) { return []byte{byte(rank), 7}, nil }

func (f *fake) startJoin(id []byte, _, _ int) error {
	if id[0] != 0 {
		return fmt.Errorf("the id is that of rank %d", id[0])
	}
	return f.startErr
}

func (f *fake) startSum(b kernel.Buffer) error {
	if f.aborts > 0 {
		panic("the communicator is used after its abort")
	}
	f.pending = b
	return f.startErr
}

func (f *fake) poll() (done bool, err error) {
	if f.polls++; f.hangs || f.polls%3 != 0 {
		return false, nil
	}
	if f.pollErr != nil || !f.pending.Present() {
		return f.pollErr == nil, f.pollErr
	}
	err = f.host.Sum(graph.Wrap(f.backend, f.pending, tensor.Shape{f.pending.Len}))
	if f.finishing != nil {
		f.finishing()
	}
	return true, err
}

func (f *fake) abort() error {
	f.aborts++
	return nil
}

func unjoined(host dist.Group, env testenv.Env) (*Group, *fake) {
	return &Group{host: host, backend: env.Backend(), limit: timeLimit}, &fake{host: host, backend: env.Backend()}
}

func TestRanksOnAFakeLibrary(t *testing.T) {
	disttest.OnGoroutines(2, func(host dist.Group) {
		t.Run(fmt.Sprint("rank", host.Rank()), func(t *testing.T) {
			env := testenv.Pretend()
			g, comm := unjoined(host, env)
			require.NoError(t, g.join(comm, nil))
			disttest.Run(t, g, env)
			require.NoError(t, g.Close())
			require.NoError(t, g.Close())
			require.Equal(t, 1, comm.aborts)
		})
	})
}

func TestNoRankAbortsWhileAnotherIsSumming(t *testing.T) {
	var finished atomic.Bool
	disttest.OnGoroutines(2, func(host dist.Group) {
		env := testenv.Pretend()
		g, comm := unjoined(host, env)
		assert.NoError(t, g.join(comm, nil))
		if host.Rank() == 1 {
			comm.finishing = func() {
				time.Sleep(20 * time.Millisecond)
				finished.Store(true)
			}
		}
		assert.NoError(t, g.Sum(env.Graph(t).Resident("x", []float64{1, 2}).Value().(tensor.Tensor)))
		assert.NoError(t, g.Close())
		assert.True(t, finished.Load())
	})
}

var errLink = errors.New("the link is down")

// failures are the ways in which NCCL can fail, with the error that each must give.
var failures = map[string]struct {
	arrange func(*Group, *fake)
	want    error
}{
	"at once":     {func(_ *Group, f *fake) { f.startErr = errLink }, errLink},
	"later":       {func(_ *Group, f *fake) { f.pollErr = errLink }, errLink},
	"a dead peer": {func(g *Group, f *fake) { g.limit, f.hangs = time.Millisecond, true }, os.ErrDeadlineExceeded},
}

func TestAFailedSumAbortsTheCommunicator(t *testing.T) {
	for name, failure := range failures {
		t.Run(name, func(t *testing.T) {
			env := testenv.Pretend()
			g, comm := unjoined(dist.Alone(), env)
			require.NoError(t, g.join(comm, nil))
			x := env.Graph(t).Resident("x", []float64{1, 2}).Value().(tensor.Tensor)
			failure.arrange(g, comm)
			require.ErrorIs(t, g.Sum(x), failure.want)
			require.Equal(t, 1, comm.aborts)

			err := g.Sum(x)
			require.ErrorIs(t, err, failure.want)
			require.ErrorContains(t, err, "an earlier sum failed")
			require.NoError(t, dist.Agree(g, nil), "the host's collectives still work")
			require.NoError(t, g.Close())
			require.Equal(t, 1, comm.aborts)
		})
	}
}

func TestAFailedJoinAbortsOnEveryRank(t *testing.T) {
	for name, failure := range failures {
		disttest.OnGoroutines(2, func(host dist.Group) {
			g, comm := unjoined(host, testenv.Pretend())
			if host.Rank() == 1 {
				failure.arrange(g, comm)
			}
			assert.ErrorContains(t, g.join(comm, nil), failure.want.Error(), name)
			assert.Equal(t, 1, comm.aborts, name)
		})
	}
}
