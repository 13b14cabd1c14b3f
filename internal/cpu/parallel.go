package cpu

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Costs are counted in multiply-adds of a tile.
const (
	threadCost  = 1 << 20 // the least that repays waking a thread: about 10 µs
	taskCost    = 1 << 18 // of one task, where the size is free to choose
	elementCost = 16      // of taking one element through a pass that memory bounds
)

// tasksEach is how many tasks a thread should get, for all to end at about the same time.
const tasksEach = 16

// A thread polls before it stops, since waking one takes as long as many a call of a small
// model: for the last tasks of its job, and then, as a helper, for the next job.
const (
	endPatience  = 2 * time.Millisecond
	nextPatience = 250 * time.Microsecond
)

// threadPool is the helper goroutines of the whole process. They join the latest job,
// and exit when there has been none for a while.
var threadPool struct {
	latest  atomic.Pointer[job]
	helpers atomic.Int32
}

// job is a set of tasks, with a queue of consecutive ones for each thread. A thread
// then finds in its cache what its last task prefetched, or what it wrote in the last
// job. When its own queue is empty, it takes tasks from the others.
type job struct {
	do        func(task int)
	tasks     int64
	queues    []queue
	unclaimed atomic.Int32 // queues that no helper has taken yet
	finished  atomic.Int64
	done      sync.WaitGroup
	failure   atomic.Pointer[failure]
}

// queue fills a cache line, so that its owner has that to itself.
type queue struct {
	next atomic.Int64
	end  int64
	_    [cacheLine - 16]byte
}

// failure carries a task's panic to the caller.
type failure struct{ cause any }

// threadsFor returns how many threads work of the given cost should get. A
// helper that is still polling need not be woken, so a single task repays it.
func threadsFor(cost int64) int {
	awake := int64(threadPool.helpers.Load()) + 1
	threads := max(cost/threadCost, min(cost/taskCost, awake))
	if threads < 2 {
		return 1
	}
	return int(min(int64(runtime.GOMAXPROCS(0)), threads))
}

// cost multiplies sizes without overflow where int has 32 bits.
func cost(m, n, k int) int64 { return int64(m) * int64(n) * int64(k) }

// spread calls do for each task, on the caller's goroutine and up to threads−1
// others. A task's panic is raised again on the caller's once all have stopped.
func spread(tasks, threads int, do func(task int)) {
	helpers := int32(min(tasks, threads) - 1)
	if helpers <= 0 {
		for task := range tasks {
			do(task)
		}
		return
	}
	j := &job{do: do, tasks: int64(tasks), queues: make([]queue, helpers+1)}
	for i := range j.queues {
		lo, hi := share(tasks, 1, len(j.queues), i)
		j.queues[i].next.Store(int64(lo))
		j.queues[i].end = int64(hi)
	}
	j.unclaimed.Store(helpers)
	j.done.Add(1)
	threadPool.latest.Store(j)
	for n := threadPool.helpers.Load(); n < helpers; n = threadPool.helpers.Load() {
		if threadPool.helpers.CompareAndSwap(n, n+1) {
			go help()
		}
	}
	j.work(0)
	threadPool.latest.CompareAndSwap(j, nil)
	j.done.Wait()
	if f := j.failure.Load(); f != nil {
		panic(f.cause)
	}
}

func help() {
	var j *job
	var claimed int32
	join := func() bool {
		j = threadPool.latest.Load()
		if j == nil || j.unclaimed.Load() <= 0 {
			return false
		}
		claimed = j.unclaimed.Add(-1)
		return claimed >= 0
	}
	for {
		if !poll(nextPatience, join) {
			// A caller may have counted on this helper just before it left.
			threadPool.helpers.Add(-1)
			if !join() {
				return
			}
			threadPool.helpers.Add(1)
		}
		j.work(int(claimed) + 1)
	}
}

// poll reports whether ready became true before patience ran out.
func poll(patience time.Duration, ready func() bool) bool {
	for start := time.Now(); !ready(); {
		if time.Since(start) > patience {
			return false
		}
	}
	return true
}

func (j *job) work(own int) {
	var count int64
	for i := range j.queues {
		for q := &j.queues[(own+i)%len(j.queues)]; q.next.Load() < q.end; {
			if task := q.next.Add(1) - 1; task < q.end {
				j.run(int(task))
				count++
			}
		}
	}
	if count > 0 && j.finished.Add(count) == j.tasks {
		j.done.Done()
	}
	poll(endPatience, func() bool { return j.finished.Load() == j.tasks })
}

func (j *job) run(task int) {
	defer func() {
		if cause := recover(); cause != nil {
			j.failure.CompareAndSwap(nil, &failure{cause})
		}
	}()
	j.do(task)
}

var calls atomic.Uint64 // of each

// hasPrepared reports whether the worker's last task in this call of each asked for the
// same key, so that what it left in the worker's buffers can serve again.
func (w *worker[F]) hasPrepared(key int) bool {
	has := w.prepared == key
	w.prepared = key
	return has
}

// each is spread for tasks that need a worker's buffers.
func (e *engine[F]) each(tasks, threads int, do func(w *worker[F], task int)) {
	call := calls.Add(1)
	spread(tasks, threads, func(task int) {
		w := e.borrowWorker()
		if w.call != call {
			w.call = call
			w.prepared = -1
		}
		do(w, task)
		e.workers.Put(w)
	})
}

// ranges cuts n items of the given cost each into tasks, whatever the number of threads.
func (e *engine[F]) ranges(n, itemCost int, do func(w *worker[F], lo, hi int)) {
	size := ceilDiv(taskCost, max(itemCost, 1))
	e.each(ceilDiv(n, size), threadsFor(cost(n, itemCost, 1)), func(w *worker[F], task int) {
		do(w, task*size, min(n, (task+1)*size))
	})
}

// elementwise is ranges for a simple pass over n elements.
func (e *engine[F]) elementwise(n int, do func(lo, hi int)) {
	const size = taskCost / elementCost
	spread(ceilDiv(n, size), threadsFor(cost(n, elementCost, 1)), func(task int) {
		do(task*size, min(n, (task+1)*size))
	})
}

// share returns the bounds of part i when n items are cut into nearly equal
// parts, each made of whole units.
func share(n, unit, parts, i int) (lo, hi int) {
	units := ceilDiv(n, unit)
	return min(n, units*i/parts*unit), min(n, units*(i+1)/parts*unit)
}
