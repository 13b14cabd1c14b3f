package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// kind is a computation. The peers know each by this name.
type kind string

const (
	noGrad        kind = "no_grad"
	withEntropy   kind = "entropy"
	candidates    kind = "candidates"
	rowCandidates kind = "row_candidates"
	grpoStep      kind = "grpo"
	cispoStep     kind = "cispo"
	userStep      kind = "user"
	crossEntropy  kind = "cross_entropy"
	anyUpstream   kind = "upstream"
	distill       kind = "distill"
	sample        kind = "sample"
	sampleTopP    kind = "top_p"
	sampleTopK    kind = "top_k"
	topAndRank    kind = "top"
	wholeModel    kind = "model"
)

// Settings that the peers repeat.
const (
	candidateCount = 16
	topCount       = 20
	topK           = 50
	topP           = 0.9
)

// row is one line of a table.
type row struct {
	name     string
	kind     kind
	products int  // in the floor; 0 means that it has none
	base     *row // another of ours to time beside it

	count     int // of rows; 0 means the shape's N
	repeats   int // of the shape's rows; 0 means 1
	workspace int // 0 means the default
	frozen    bool
	rollout   bool
	mix       float64 // of Distill; the peers have only 0

	stock bool // whether stock Gorgonia ops are a peer, on the CPU
}

func (r row) size(s shape) int { return cmp.Or(r.count, s.N*max(r.repeats, 1)) }

// fits reports whether the row means anything at a shape.
func (r row) fits(s shape) bool {
	return r.count <= s.N && (!r.rollout || hasRollout(s)) && (r.kind != topAndRank || s.V >= topCount) &&
		(r.kind != sampleTopK || s.V >= topK)
}

var (
	noGradRow  = row{name: "no-grad", kind: noGrad, products: 1, stock: true}
	denseRow   = row{name: "dense GRPO", kind: grpoStep, products: 3, stock: true}
	distillRow = row{name: "Distill", kind: distill, products: 4}
)

// rowsOf lists a table of heads.
func rowsOf(table string, onGPU bool) []row {
	var everywhere, gpuOnly []row
	switch table {
	case "forward":
		everywhere = []row{noGradRow}
		gpuOnly = []row{
			{name: "with entropy", kind: withEntropy, products: 1, base: &noGradRow},
			{name: "16 candidates", kind: candidates, products: 1},
			{name: "16 candidates per row", kind: rowCandidates, products: 1},
			{name: "no-grad, 10·N rows", kind: noGrad, repeats: 10, base: &noGradRow},
		}
	case "train":
		everywhere = []row{
			denseRow,
			{name: "user objective", kind: userStep, products: 3, base: &denseRow},
			{name: "rollout GRPO", kind: grpoStep, products: 3, rollout: true, base: &denseRow},
			distillRow,
			{name: "Distill, mix 0.5", kind: distill, products: 4, mix: 0.5},
		}
		gpuOnly = []row{
			{name: "CISPO", kind: cispoStep, products: 3},
			{name: "cross-entropy", kind: crossEntropy, products: 3},
			{name: "GRPO in 256 MiB", kind: grpoStep, products: 3, workspace: 256 << 20},
			{name: "GRPO, frozen head", kind: grpoStep, products: 3, frozen: true},
			{name: "LinearLogProb", kind: anyUpstream, products: 3},
			{name: "LinearLogProb in 6 GiB", kind: anyUpstream, products: 3, workspace: min(6<<30, math.MaxInt)},
			{name: "Distill, mix 1", kind: distill, products: 4, mix: 1},
			{name: "GRPO, 10·N rows", kind: grpoStep, repeats: 10, base: &denseRow},
		}
	case "sample":
		if !onGPU {
			base := row{name: "no-grad", kind: noGrad, count: 8}
			return []row{{name: "sample, N 8", kind: sample, products: 1, count: 8, base: &base}}
		}
		for _, n := range []int{1, 64} {
			plain := row{name: fmt.Sprint("sample, N ", n), kind: sample, products: 1, count: n}
			gpuOnly = append(gpuOnly, plain,
				row{name: fmt.Sprint("top-k 50, N ", n), kind: sampleTopK, products: 1, count: n, base: &plain},
				row{name: fmt.Sprint("top-p 0.9, N ", n), kind: sampleTopP, products: 1, count: n, base: &plain},
				row{name: fmt.Sprint("top 20 and rank, N ", n), kind: topAndRank, products: 1, count: n})
		}
	case "threads":
		everywhere = []row{noGradRow, denseRow}
	}
	if !onGPU {
		return everywhere
	}
	return slices.Concat(everywhere, gpuOnly)
}
