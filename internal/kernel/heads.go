package kernel

// Heads is the part of a Backend that goes from hidden states to a few numbers
// per row. For a row x and a token v < Vocab, the logit is
//
//	y = Scale·(x·W_v + Bias_v)
//	z = Softcap·tanh(y/Softcap)·InvTemp   (y·InvTemp without a cap)
//
// and z = −Inf wherever y = −Inf, with or without a cap. Tokens sort by falling
// z, the lower id first on ties.
//
// A row's logits, and the Ref and Sum of its whole vocabulary, have the same bits
// in Score, Train and Select, whatever the other rows and the workspace.
type Heads interface {
	// BlockRows returns how many rows of one pass fit in workspace bytes (0 is
	// the back end's default). It is at least 1, or the error wraps ErrWorkspace
	// and gives the least size that would do.
	BlockRows(shape HeadShape, pass Pass, workspace int) (int, error)

	// Score fills job.Moments in one product and keeps no logits.
	Score(job *ScoreJob) error

	// Train takes each block of rows to its Moments, asks job.Differentiate for the
	// gradient, and finishes the backward pass while the block is at hand.
	Train(job *TrainJob) error

	// Select filters, ranks, lists and draws tokens.
	Select(job *SelectJob) error

	// Project computes the logits of listed tokens.
	Project(job *ProjectJob) error

	// ProjectGrad adds the gradients of a projection to grads. job.Z holds the
	// gradient with respect to x·W_v + Bias_v, so Scale, Softcap and InvTemp
	// play no part. Entries of job.Z for padding or for rows that are not live
	// are not read.
	ProjectGrad(job *ProjectJob, grads HeadGrads) error
}

// Pass names a method of Heads that needs a workspace.
type Pass uint8

// The passes.
const (
	ScorePass Pass = iota
	TrainPass
	SelectPass
)

// HeadShape is all that is known of a head while a graph is being built.
type HeadShape struct {
	FullType   DType
	H          int
	V          int     // tokens that W has room for
	Vocab      int     // the first Vocab of them are real; the rest are never read
	Transposed bool    // W is [H,V], not [V,H]
	Scale      float64 // positive
	Softcap    float64 // 0 means none

	// Identity says that there is no W: X is in full precision and holds x·W itself, and
	// H = V. Only Score and Train take such a head.
	Identity bool
}

// Batch is a head and the rows to put through it. Every slice of a job has one
// entry for each live row, in the order of Live, unless it says otherwise.
type Batch struct {
	HeadShape
	W    Buffer // in operand precision
	Bias Buffer // [V] in full precision, or absent
	X    Buffer // [N,H] in operand precision

	// Live lists the rows of X that count, each once and in any order. It is not
	// empty. The other rows are never read.
	Live    []int32
	InvTemp []float64 // positive
	Targets []int32   // nil, or −1 in a row, for no target

	Workspace int // bound on scratch in bytes; 0 is the back end's default
}

// Moments summarise the logits of one row. A NaN or +Inf among them makes Sum
// NaN. If all are −Inf, then Ref is −Inf and Sum is 0.
type Moments struct {
	Ref    float64 // the largest logit, or one near enough that Sum is accurate
	Sum    float64 // Σ exp(z − Ref)
	Dot    float64 // Σ exp(z − Ref)·(z − Ref), if the job asks for entropy
	Total  float64 // Σ z, if the job asks for it
	Target float64 // the target's z, from the same arithmetic as Sum; −Inf without a target
}

// ScoreJob is the argument of Heads.Score.
type ScoreJob struct {
	Batch
	Entropy bool      // fill Moments.Dot
	Total   bool      // fill Moments.Total; not with Entropy
	Moments []Moments // output
}

// LogitGrad gives the gradient of one row. With ln p_v = z_v − LogSumExp,
//
//	dz_v = Target·[v = target] + p_v·(Prob + LogProb·ln p_v) + Uniform
//
// where the second term is 0 if z_v = −Inf. LogSumExp is at least that of the
// row's Moments, up to rounding; it is larger when the head is one shard of many.
// Uniform is 0 in a row with a forbidden token.
type LogitGrad struct {
	LogSumExp                      float64
	Target, Prob, LogProb, Uniform float64
}

// IsZero reports whether the row has no gradient, and so needs no backward work.
func (s *LogitGrad) IsZero() bool {
	return s.Target == 0 && s.Prob == 0 && s.LogProb == 0 && s.Uniform == 0
}

// HeadGrads are full-precision buffers shaped like X, W and Bias. DW and DBias are absent
// when they are not wanted.
type HeadGrads struct {
	DX, DW, DBias Buffer
}

// TrainJob is the argument of Heads.Train.
type TrainJob struct {
	Batch

	// Grads is overwritten in full, with zeros where there is no gradient.
	Grads HeadGrads

	Entropy  bool // fill Moments.Dot
	LogProbs bool // LogitGrad.LogProb may be other than 0
	Total    bool // fill Moments.Total, and LogitGrad.Uniform may be other than 0; not with Entropy

	// Replay lets a job of one block be run twice for the price of one forward
	// product. The first run gives no row a gradient, and needs no Grads. If the
	// second has the same Replay and nothing has used the workspace in between, the
	// back end may use the logits that it still holds. The results are the same
	// either way. 0 is for any other job.
	Replay uint64

	// Ends lists where each block of Live ends, rising to len(Live). No block
	// is longer than BlockRows.
	Ends []int

	// Divisible lets the back end call Differentiate for a block in several parts, so
	// that the device can work on one while the host works on another.
	Divisible bool

	// Dense says that nearly every row will have a gradient, so the back end may begin
	// the backward pass before Differentiate returns. It changes only speed and rounding.
	Dense bool

	// Differentiate is called once for each block, in order and on the caller's
	// goroutine, to fill gradients for the live rows from first on. It must not
	// call the back end. Its error ends the job and is returned.
	Differentiate func(first int, moments []Moments, logitGrads []LogitGrad) error
}

// Draw says how one row is sampled: the token with the largest
// z + Gumbel(Key, id) wins, the lower id on ties. A greedy row adds no noise.
type Draw struct {
	Key    uint64
	Greedy bool
}

// Token is an id with its logit.
type Token struct {
	ID int32
	Z  float64
}

// Selection is the result of Heads.Select for one row. If Sum is NaN or 0, the
// rest may hold anything.
type Selection struct {
	Moments         // of the kept tokens, without Dot; Target is −Inf if it was not kept
	Full    Moments // of all the tokens, without Dot
	Rank    int     // tokens, kept or not, whose z is at least the target's
	Drawn   Token   // a kept token whose z is not −Inf
}

// SelectJob is the argument of Heads.Select. A row keeps its first TopK tokens,
// and of those each one for which the tokens before it hold at most TopP of
// their mass.
type SelectJob struct {
	Batch
	TopK int       // 0 keeps all
	TopP []float64 // nil, or 1 in a row, keeps all

	Rank   bool      // fill Selection.Rank
	Pivots []float64 // if not nil, rank against these logits, not the targets'

	Draws   []Draw // nil draws nothing
	FirstID int    // added to a token's id for its noise only, when the head is a shard

	K   int     // at most Vocab
	Top []Token // output: the first K tokens of each live row, kept or not

	// Kept, if not nil, receives how many tokens of each row's Top are kept.
	Kept []int32

	Selections []Selection // output
}

// ProjectJob is the argument of Heads.Project and Heads.ProjectGrad.
type ProjectJob struct {
	Batch
	K int

	// IDs is one list [K] for all rows or, with PerRow, [N,K] by row of X (only
	// live rows are read). Ids may repeat, and −1 is padding. For Project alone,
	// nil lists the whole vocabulary, with K = Vocab.
	IDs    []int32
	PerRow bool

	// Uniform promises that Live lists every row of X in order, all with one
	// InvTemp. A short projection takes less time than reading those lists.
	Uniform bool

	// Z is [N,K] in full precision by row of X. Project writes −Inf for padding and 0 in the
	// rows that are not live.
	Z Buffer
}
