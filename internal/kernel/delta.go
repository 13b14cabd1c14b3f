package kernel

// MaxDeltaDim is the largest head of the delta rule, of keys and of values.
const MaxDeltaDim = 128

// DeltaShape is the heads of the delta rule. Value head h uses query and key h/(Heads/KeyHeads).
type DeltaShape struct{ Heads, KeyHeads, KeyDim, ValueDim int }

// StateWidth returns the number of elements in the state of a sequence.
func (s DeltaShape) StateWidth() int { return s.Heads * s.KeyDim * s.ValueDim }

// DeltaRuleJob is the gated delta rule. Each value head keeps a matrix S [KeyDim, ValueDim], and for each position
//
//	g = −exp(LogRate)·softplus(Step + StepBias)      β = sigmoid(Write)
//	S ← eᵍ·S      S ← S + k·β·(v − Sᵀk)ᵀ      Out = Sᵀq
//
// Training runs this very recurrence, and not one by chunks, so it has the bits of decoding.
type DeltaRuleJob struct {
	Sequences
	DeltaShape
	Out, Q, K, V      Matrix // in either precision; no key is much longer than 1
	Step, Write       Matrix // [rows, Heads] in either precision
	LogRate, StepBias Buffer // [Heads] in full precision
}

// DeltaRuleGradJob is the backward pass of a DeltaRuleJob on Segments. It has no Out.
//
// The back ends keep no S for each position. They sweep the sequences four times, with H for
// the gradient of S that comes from later positions, S⁻ for eᵍ times the S before, and G = H + q·DOutᵀ:
//
//  1. forwards, for p = S⁻ᵀk and r = S⁻ᵀq. Then e = v − p is the error, and βe what is written.
//  2. backwards, for u = Gᵀk. Then DV = βu, the gradient of β is u·e, and H ← eᵍ·(G − k·DVᵀ).
//  3. forwards on Sᵀ, for DQ = S·DOut and the part −S⁻·DV of DK.
//  4. backwards on Hᵀ, for the part G·βe of DK.
//
// The gradient of g is ⟨S, H⟩ of the position before. Sweep 2 gets it from that of the next position, by
// adding r·DOut − p·DV − (Hᵀk)·βe. Lest errors pile up, it starts afresh every DeltaAnchorRows rows,
// from an S that sweep 1 has kept, and from 0 where eᵍ is 0, since so large a g would magnify what is left.
type DeltaRuleGradJob struct {
	DeltaRuleJob
	DOut, DV Matrix // in either precision

	// These are in full precision. The gradients of StepBias and LogRate are the sums of the rows of DStep and DRate.
	DQ, DK, DStep, DWrite, DRate Matrix

	Work Buffer // rows·WorkWidth elements in full precision, with any content
}

// DeltaAnchorRows is explained at DeltaRuleGradJob.
const DeltaAnchorRows = 128

// WorkWidth returns the scratch of the backward pass for each row: three vectors like v, and a share of an S.
func (s DeltaShape) WorkWidth() int {
	return 3*s.Heads*s.ValueDim + (s.StateWidth()+DeltaAnchorRows-1)/DeltaAnchorRows
}

// WorkParts cuts Work into three matrices like V, and one with a state for every DeltaAnchorRows rows.
func (job *DeltaRuleGradJob) WorkParts() (vectors [3]Matrix, anchors Matrix) {
	size := job.V.Rows * job.V.Cols
	for i := range vectors {
		vectors[i] = Dense(job.Work.Slice(i*size, (i+1)*size), job.V.Cols)
	}
	return vectors, Dense(job.Work.Slice(3*size, job.Work.Len), job.StateWidth())
}
