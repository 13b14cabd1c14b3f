package main

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/logitless/logitless/ops"
)

// suite is one run of the benchmark.
type suite struct {
	*settings
	*report
	on    ops.Device
	peers *peers
}

// section is the rows of one table at one shape.
type section struct {
	table string
	shape shape
	rows  []row
}

var titles = map[string]string{
	"forward": "Forward", "train": "Training step", "sample": "Sampling", "threads": "Threads",
}

// plan lists what the flags select, and the peers' share of it.
func (s *suite) plan() (sections []section, models []modelShape, jobs []job) {
	for _, at := range s.shapes {
		for _, table := range s.tables {
			rows := slices.DeleteFunc(rowsOf(table, s.onGPU()), func(r row) bool {
				return !r.fits(at) || !s.rows.MatchString(r.name)
			})
			if len(rows) == 0 || table == "threads" && s.threads == nil {
				continue
			}
			sections = append(sections, section{table, at, rows})
			for _, r := range rows {
				if j := r.job(at); j != (job{}) && !slices.Contains(jobs, j) {
					jobs = append(jobs, j)
				}
			}
		}
	}
	if slices.Contains(s.tables, "model") && s.rows.MatchString("model") {
		models = s.models
	}
	for _, m := range models {
		jobs = append(jobs, m.job())
	}
	return sections, models, jobs
}

func (s *suite) run() error {
	sections, models, jobs := s.plan()
	if sections == nil && models == nil {
		return errors.New("the flags select no row (the threads table needs -threads)")
	}
	wait := s.peers.prepare(jobs)
	workloads := map[shape]*workload{}
	for _, part := range sections {
		if _, tried := workloads[part.shape]; !tried {
			var err error
			if workloads[part.shape], err = newWorkload(part.shape, s.on); err != nil {
				s.fail(part.shape.String(), err)
			}
		}
	}
	s.progress("the operands are ready")
	if err := wait(); err != nil {
		return fmt.Errorf("starting a peer: %w", err)
	}
	s.progress("timing starts")
	s.preamble()
	for _, part := range sections {
		switch w := workloads[part.shape]; {
		case w == nil:
		case part.table == "threads":
			s.threadsTable(w, part.rows)
		default:
			s.headTable(w, part)
		}
	}
	if models != nil {
		s.modelTable(models)
	}
	s.progress("done")
	if s.failures > 0 {
		return fmt.Errorf("%d measurements failed", s.failures)
	}
	return s.err
}

func (s *suite) preamble() {
	s.line(hardware(s.settings) + ".")
	for _, who := range s.peers.list {
		if !who.compiled {
			s.line(s.peers.greetings[who].About + ".")
		}
	}
	s.line(fmt.Sprintf("\nMedians over %d rounds. Errors are against float64: result / gradient.", s.rounds))
	s.line("A peer's cell is: ms (its time ÷ ours); workspace in MiB; errors.")
}

// columns returns the peers that take a job, and their labels.
func (s *suite) columns(j job) (columns []peer, labels []string) {
	for _, who := range s.peers.list {
		if who.takes(j) {
			columns = append(columns, who)
			labels = append(labels, s.peers.label(who))
		}
	}
	return columns, labels
}

// measure races the entrants of one row.
func (s *suite) measure(name string, entrants []entrant) []*outcome {
	runtime.GC() // frees the last row's device memory, and keeps the collector out of this row
	outcomes := race(s.rounds, entrants...)
	s.failed(name, outcomes)
	return outcomes
}

// when returns enter, or no entrant.
func when(wanted bool, enter entrant) entrant {
	if !wanted {
		return nil
	}
	return enter
}

// measureHead returns the outcomes of ours, its floor, its base and the peers, stock ops last.
func (s *suite) measureHead(
	w *workload, r row, columns []peer, stock bool,
) (ours, least, base *outcome, others []*outcome) {
	entrants := append([]entrant{
		func() (*contender, error) { return w.ours(r) },
		when(r.products > 0, func() (*contender, error) { return floor(s.on, r.size(w.shape), w.H, w.V, r.products) }),
		when(r.base != nil, func() (*contender, error) { return w.ours(*r.base) }),
	}, s.peers.entrants(columns, r.job(w.shape))...)
	if stock {
		entrants = append(entrants, when(r.stock, func() (*contender, error) { return w.stockOps(r) }))
	}
	outcomes := s.measure(w.name+", "+r.name, entrants)
	return outcomes[0], outcomes[1], outcomes[2], outcomes[3:]
}

func (s *suite) headTable(w *workload, part section) {
	columns, labels := s.columns(job{Kind: part.rows[0].kind})
	stock := !s.onGPU() && slices.ContainsFunc(part.rows, func(r row) bool { return r.stock })
	if stock {
		labels = append(labels, "stock Gorgonia")
	}
	s.table(fmt.Sprintf("%s, %v", titles[part.table], w.shape),
		append([]string{
			"", "ms", "floor, ms (products)", "÷ floor", "÷ another row", "workspace, MiB", "errors", "kernel",
		}, labels...)...)
	for _, r := range part.rows {
		ours, least, base, others := s.measureHead(w, r, columns, stock)
		cells := slices.Concat([]string{
			r.name, ours.milliseconds(),
			least.cell(func() string { return fmt.Sprintf("%s (%d)", least.milliseconds(), r.products) }),
			ours.over(least),
			base.cell(func() string { return ours.over(base) + " of " + r.base.name }),
		}, ours.details(), []string{cmp.Or(ours.Kernel, absent)})
		for _, o := range others {
			cells = append(cells, o.summary(ours))
		}
		s.row(cells...)
	}
}

func (s *suite) threadsTable(w *workload, rows []row) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	columns, labels := s.columns(job{})
	s.table(fmt.Sprintf("%s, %v", titles["threads"], w.shape),
		append([]string{"", "threads", "ms", "speed-up", "÷ floor", "workspace, MiB", "errors"}, labels...)...)
	for _, r := range rows {
		var first *outcome
		for _, threads := range s.threads {
			runtime.GOMAXPROCS(threads)
			ours, least, _, others := s.measureHead(w, r, columns, false)
			first = cmp.Or(first, ours)
			cells := []string{r.name, fmt.Sprint(threads), ours.milliseconds(), first.over(ours), ours.over(least)}
			cells = append(cells, ours.details()...)
			for _, o := range others {
				cells = append(cells, o.summary(ours))
			}
			s.row(cells...)
		}
	}
}

func (s *suite) modelTable(models []modelShape) {
	columns, labels := s.columns(job{Kind: wholeModel})
	s.table("Whole model: training tokens per second (ours ÷ the peer's); loss on one batch, first and last",
		append([]string{"layers, H, heads, feed-forward, V, B, T", "ms a step", "ours"}, labels...)...)
	for _, m := range models {
		train := func() (*contender, error) { return m.ours(s.on) }
		outcomes := s.measure("model "+m.String(), append([]entrant{train}, s.peers.entrants(columns, m.job())...))
		cells := []string{m.String(), outcomes[0].milliseconds()}
		for i, o := range outcomes {
			cells = append(cells, o.cell(func() string {
				rate := fmt.Sprintf("%.0f", float64(m.B*m.T)/o.seconds)
				if i > 0 {
					rate += fmt.Sprintf(" (%s×)", o.over(outcomes[0]))
				}
				return fmt.Sprintf("%s; %.2f to %.2f", rate, o.Losses[0], o.Losses[1])
			}))
		}
		s.row(cells...)
	}
}
