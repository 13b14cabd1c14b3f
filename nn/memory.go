package nn

import (
	"cmp"
	"fmt"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/hostmem"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/program"
	"github.com/logitless/logitless/internal/room"
)

// HostMemory returns the bytes that this process may use at most: the machine's memory
// and swap, or a lower limit set by ulimit or a container. It is [math.MaxInt64] on
// systems other than Linux and macOS. Weights, optimisers and graphs that would go
// beyond it are refused with an error.
func HostMemory() int64 { return hostmem.Limit() }

// SetRecompute says whether the graphs that are built afterwards trade time for memory. If so,
// they keep only the input of each block, and compute the block again in the backward pass. The
// results are the same. Without this call, a graph recomputes if it would not fit otherwise.
func (m *Model) SetRecompute(on bool) { m.recompute = &on }

// MemoryPlan is how a model trains within the memory of its device.
type MemoryPlan struct {
	TokenBudget int  // the most tokens of a micro-batch; a longer sequence gets one to itself
	Recompute   bool // whether the largest micro-batch needs it, with the memory that is free now
	Bytes       int  // that it takes, beside the weights and the optimiser
}

const (
	// usualTokenBudget is enough rows for products to run at full speed.
	usualTokenBudget = 2048

	// A GPU ends such a pass of a small model sooner than the host can launch it. So its passes
	// grow up to largestTokenBudget, while they take no more than one part in sparedParts of its memory.
	largestTokenBudget = 8192
	sparedParts        = 8
)

// PlanMemory returns the plan for training on sequences of up to longest tokens, or an error
// that wraps [ops.ErrOutOfMemory] and says what would fit. Call it once the optimiser exists.
//
// A tokenBudget of 0 is chosen. Since it changes the rounding of gradients, it follows from the
// model and from the size of the device alone, and not from what happens to be free.
func (m *Model) PlanMemory(longest, tokenBudget int) (MemoryPlan, error) {
	plan, err := m.planMemory(longest, tokenBudget)
	return plan, graph.Fail("Model.PlanMemory", err)
}

func (m *Model) planMemory(longest, tokenBudget int) (plan MemoryPlan, err error) {
	if err := m.checkMutable(); err != nil {
		return plan, err
	}
	if longest < 1 || tokenBudget < 0 || max(longest, tokenBudget) > graph.MaxBatch {
		return plan, fmt.Errorf("longest is %d and tokenBudget is %d, want at least 1 and 0, and at most %d",
			longest, tokenBudget, graph.MaxBatch)
	}
	backend := m.store.Backend
	_, total, err := room.Of(backend)
	if err != nil {
		return plan, err
	}
	f := m.footprint()
	plan.TokenBudget = cmp.Or(tokenBudget, f.budgetWithin(room.Usable(backend, total-m.lastingBytes())))
	rows := max(plan.TokenBudget, longest)
	free, err := room.Make(backend, f.bytes(rows, false))
	if err != nil {
		return plan, err
	}
	plan.Recompute = f.bytes(rows, false) > room.Usable(backend, free)
	if m.recompute != nil {
		plan.Recompute = *m.recompute
	}
	plan.Bytes = f.bytes(rows, plan.Recompute)
	if plan.Bytes > free {
		return MemoryPlan{}, fmt.Errorf("%w: training on %d tokens at once needs %s beside the weights and the "+
			"optimiser, and %v has %s free: %s", kernel.ErrOutOfMemory, rows, room.Size(plan.Bytes),
			backend, room.Size(free), f.remedy(free, longest, rows))
	}
	return plan, nil
}

// lastingBytes returns the memory of the weights, their gradient and an optimiser's two moments.
func (m *Model) lastingBytes() (bytes int) {
	for _, run := range m.store.Runs() {
		bytes += run.Operand.Size()
		if run.Trains && run.Operand.Type != kernel.Float32 {
			bytes += run.Operand.Len * kernel.Float32.Size()
		}
	}
	return bytes + 3*m.store.TrainingSize()*kernel.Float32.Size()
}

// lossBytes returns about what a graph takes beside the activations: the hidden states and their
// gradient, and for a loss on the head its workspace and the head's gradient.
func (m *Model) lossBytes(rows int) int {
	const perElement, perLogit = 10, 6 // bytes, in operand and in full precision
	bytes := rows * m.program.Output.Width * perElement
	head := m.program.Head
	if head == nil {
		return bytes
	}
	workspace := 240 << 20
	if m.store.Backend.Remote() {
		workspace = 1 << 30
	}
	bytes += min(rows*head.Shape[0]*perLogit, workspace)
	if m.trains(head) {
		bytes += head.Size() * kernel.Float32.Size()
	}
	return bytes
}

// footprint gives the memory of training a model.
type footprint struct {
	model                *Model
	keeping, recomputing *program.Plan
}

func (m *Model) footprint() footprint {
	plan := func(recompute bool) *program.Plan {
		options := m.planOptions()
		options.Trains = m.trains
		options.Recompute = recompute
		return m.program.Plan(options)
	}
	return footprint{m, plan(false), plan(true)}
}

func (f footprint) bytes(rows int, recompute bool) int {
	plan := f.keeping
	if recompute {
		plan = f.recomputing
	}
	return plan.Bytes(rows) + f.model.lossBytes(rows)
}

// budgetWithin returns the token budget for a device that has so many bytes for training.
func (f footprint) budgetWithin(bytes int) int {
	budget := usualTokenBudget
	for f.model.store.Backend.Remote() && budget < largestTokenBudget && f.bytes(2*budget, false) <= bytes/sparedParts {
		budget *= 2
	}
	recompute := f.model.recompute == nil || *f.model.recompute
	for budget > 1 && f.bytes(budget, recompute) > bytes {
		budget /= 2
	}
	return budget
}

// remedy says what would let micro-batches, which now have so many rows, fit in the free bytes.
func (f footprint) remedy(free, longest, rows int) string {
	fitting := rows
	for fitting > 0 && f.bytes(fitting, true) > free {
		fitting -= max(fitting/16, 1)
	}
	switch {
	case fitting == rows:
		return "it would fit with recomputation, which has been switched off"
	case fitting >= longest:
		return fmt.Sprintf("it would fit with a token budget of %d", fitting)
	case fitting > 0:
		return fmt.Sprintf("sequences and a token budget of %d would fit; for longer ones, %s", fitting, f.lighter())
	}
	return f.lighter()
}

func (f footprint) lighter() string {
	if f.model.adapter == nil {
		return "train a LoRA adapter, or a smaller model"
	}
	return "take a smaller model"
}
