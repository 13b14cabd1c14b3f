package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	programs "github.com/logitless/logitless/bench/internal/peer"
)

// peer is one column of PyTorch.
type peer struct {
	python   string
	compiled bool
	fused    string // a key of fusedPeers, or ""
}

// fusedPeers are packages of fused kernels, with the computations that they offer.
var fusedPeers = map[string]struct {
	label string
	kinds []kind
}{
	"liger": {"Liger", []kind{noGrad, grpoStep, cispoStep, userStep, crossEntropy, anyUpstream, distill}},
	"cce":   {"Cut Cross-Entropy", []kind{noGrad, grpoStep, cispoStep, userStep, crossEntropy, anyUpstream}},
	"trl":   {"TRL", []kind{noGrad, withEntropy, grpoStep, cispoStep, userStep, crossEntropy, anyUpstream}},
}

// seat identifies a process.
type seat struct {
	peer
	threads int
	shape   shape // compiled heads only, like lane
	lane    int
}

// peers runs the Python processes. An eager peer has one for each thread count.
// A compiled one spreads its jobs over many, so that they compile at once.
type peers struct {
	*settings
	*report
	list []peer
	dir  string

	processes map[seat]*process
	lanes     map[job]int
	greetings map[peer]answer // of those that are not compiled
}

func newPeers(cfg *settings, r *report) (*peers, error) {
	p := &peers{
		settings: cfg, report: r, processes: map[seat]*process{}, lanes: map[job]int{}, greetings: map[peer]answer{},
	}
	for _, python := range cfg.pythons {
		if _, err := exec.LookPath(python); err != nil {
			return nil, fmt.Errorf("-python: %w", err)
		}
		p.list = append(p.list, peer{python: python})
		if cfg.onGPU() && cfg.compileLimit > 0 {
			p.list = append(p.list, peer{python: python, compiled: true})
		}
	}
	for _, name := range cfg.fused {
		p.list = append(p.list, peer{python: cfg.pythons[0], fused: name})
	}
	if p.list == nil {
		return p, nil
	}
	var err error
	p.dir, err = programs.Unpack()
	return p, err
}

func (p *peers) close() error {
	var group sync.WaitGroup
	for _, running := range p.processes {
		group.Go(func() { _ = running.stop(errors.New("the benchmark is over")) })
	}
	group.Wait()
	return os.RemoveAll(p.dir)
}

// takes reports whether a peer has a column for a job.
func (who peer) takes(j job) bool {
	if who.fused != "" {
		return slices.Contains(fusedPeers[who.fused].kinds, j.Kind)
	}
	return !who.compiled || !slices.Contains([]kind{sample, sampleTopK, sampleTopP, topAndRank}, j.Kind)
}

func (p *peers) label(who peer) string {
	switch {
	case who.fused != "":
		return fusedPeers[who.fused].label
	case who.compiled:
		return "torch.compile"
	case p.onGPU():
		return "PyTorch eager"
	}
	return "PyTorch, " + p.greetings[who].BLAS
}

// process returns the process for a job, and starts it if need be.
func (p *peers) process(who peer, j job) (*process, error) {
	at := seat{peer: who, threads: runtime.GOMAXPROCS(0)}
	if who.compiled && j.Kind != wholeModel {
		if _, ok := p.lanes[j]; !ok {
			p.lanes[j] = len(p.lanes)
		}
		at.shape = shape{H: j.H, V: j.V}
		at.lane = p.lanes[j] % max(runtime.NumCPU()/(len(p.shapes)+1), 1)
	}
	if running, ok := p.processes[at]; ok {
		return running, nil
	}
	mode := cmp.Or(who.fused, "eager")
	compilers := 1
	if who.compiled {
		mode = "compile"
	}
	if j.Kind == wholeModel {
		compilers = max(runtime.NumCPU()/4, 1) // it has many kernels
	}
	cmd := exec.Command(who.python, filepath.Join(p.dir, "serve.py"), p.device, mode)
	cmd.Env = append(os.Environ(), "THP_MEM_ALLOC_ENABLE=1", fmt.Sprint("TORCHINDUCTOR_COMPILE_THREADS=", compilers))
	for _, name := range []string{"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"} {
		cmd.Env = append(cmd.Env, fmt.Sprint(name, "=", at.threads))
	}
	cmd.Stderr = p.log
	cmd.WaitDelay = time.Second
	running, err := start(cmd)
	if err == nil {
		p.processes[at] = running
	}
	return running, err
}

// prepare starts the peers and has them compile their jobs, while the caller goes on.
// wait returns once all are idle.
func (p *peers) prepare(jobs []job) (wait func() error) {
	queues := map[*process][]job{}
	errs := make([]error, len(p.list))
	greetings := make([]answer, len(p.list))
	var group sync.WaitGroup
	for i, who := range p.list {
		if !who.compiled {
			var running *process
			if running, errs[i] = p.process(who, job{}); errs[i] == nil {
				group.Go(func() {
					greetings[i], errs[i] = running.ask(request{Do: "hello"})
					for _, j := range jobs {
						if who.fused != "" && who.takes(j) {
							_, _ = running.ask(request{Do: "warm", Job: j}) // its row reports a failure
						}
					}
				})
			}
			continue
		}
		for _, j := range jobs {
			if errs[i] == nil && who.takes(j) {
				var running *process
				if running, errs[i] = p.process(who, j); errs[i] == nil {
					queues[running] = append(queues[running], j)
				}
			}
		}
	}
	for running, queue := range queues {
		group.Go(func() {
			late := time.AfterFunc(p.compileLimit, func() {
				_ = running.stop(fmt.Errorf("still compiling at the -compile-limit of %v", p.compileLimit))
			})
			defer late.Stop()
			for _, j := range queue {
				// A job that fails is tried again by its row, which reports it.
				_, _ = running.ask(request{Do: "warm", Job: j})
			}
			last := queue[len(queue)-1].Kind
			p.progress(fmt.Sprintf("torch.compile is through with %d jobs, the last of them %s", len(queue), last))
		})
	}
	return func() error {
		group.Wait()
		for i, who := range p.list {
			if !who.compiled {
				p.greetings[who] = greetings[i]
			}
		}
		return errors.Join(errs...)
	}
}

// entrants returns one entrant for each of columns. The zero job has no peer.
func (p *peers) entrants(columns []peer, j job) []entrant {
	entrants := make([]entrant, len(columns))
	for i, who := range columns {
		if j != (job{}) && who.takes(j) {
			entrants[i] = func() (*contender, error) {
				running, err := p.process(who, j)
				if err != nil {
					return nil, err
				}
				return running.enter(j)
			}
		}
	}
	return entrants
}

// job returns the peers' equal of a row, or the zero job if they have none.
func (r row) job(s shape) job {
	if r.repeats > 1 || r.mix != 0 {
		return job{}
	}
	j := job{Kind: r.kind, N: r.size(s), H: s.H, V: s.V, Frozen: r.frozen}
	if r.rollout {
		j.N = rolloutBatch(s).live()
	}
	return j
}
