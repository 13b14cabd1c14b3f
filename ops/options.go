package ops

import (
	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/head"
)

// Option changes what an op computes, or where. An op that cannot honour one
// returns an error.
type Option func(*head.Options)

// WithTemperature divides the logits by t. Only [Sample] takes 0, as argmax.
func WithTemperature(t float64) Option {
	return func(o *head.Options) {
		o.Given |= head.Temperature
		o.Temperature = t
	}
}

// WithRowTemperature is [WithTemperature] with a float node [...]. It gets no
// gradient through the op; to learn a temperature, scale the hidden states.
func WithRowTemperature(t *Node) Option {
	return func(o *head.Options) {
		o.Given |= head.RowTemperature
		o.RowTemperature = t
	}
}

// WithWorkspace bounds the scratch memory of an op. A smaller bound means
// smaller blocks of rows; one too small for a single row is an [ErrWorkspace].
func WithWorkspace(bytes int) Option {
	return func(o *head.Options) {
		o.Given |= head.Workspace
		o.Workspace = bytes
	}
}

// WithDevice runs an op on d. Without it, an op runs where its operands live when it
// is built. An operand that is still on the host is copied to the op's device on every
// run, and its gradient back; see [Device.Upload].
func WithDevice(d Device) Option {
	return func(o *head.Options) {
		o.Given |= head.Device
		o.Device = device.Handle(d)
	}
}

// WithMask skips the rows where mask [...] is zero.
func WithMask(mask *Node) Option {
	return func(o *head.Options) {
		o.Given |= head.Mask
		o.Mask = mask
	}
}

// WithIgnoreIndex masks the rows whose target is id.
func WithIgnoreIndex(id int) Option {
	return func(o *head.Options) {
		o.Given |= head.IgnoreIndex
		o.IgnoreIndex = id
	}
}

// WithCandidates makes the softmax run over the listed tokens alone, in
// O(N·K·H). ids is [K], or [...,K] for a list per row, where −1 pads a shorter
// list. Targets and samples are still vocabulary ids. A target outside its list,
// or a repeat within one, is an error.
func WithCandidates(ids *Node) Option {
	return func(o *head.Options) {
		o.Given |= head.Candidates
		o.Candidates = ids
	}
}

// WithTopK keeps the k most likely tokens, the lower id first on ties, and
// renormalises. The others get −Inf. 0 keeps all.
func WithTopK(k int) Option {
	return func(o *head.Options) {
		o.Given |= head.TopK
		o.TopK = k
	}
}

// WithTopP keeps each token for which the more likely ones hold at most p of the
// mass, and renormalises. It comes after temperature and top-k. p is in (0, 1].
func WithTopP(p float64) Option {
	return func(o *head.Options) {
		o.Given |= head.TopP
		o.TopP = p
	}
}

// WithRowTopP is [WithTopP] with a float node [...].
func WithRowTopP(p *Node) Option {
	return func(o *head.Options) {
		o.Given |= head.RowTopP
		o.RowTopP = p
	}
}

// WithLabelSmoothing makes [CrossEntropy] move a share epsilon of each target
// evenly onto all real tokens, or onto the candidates. A row's loss is then
// (1−ε)·(−ln p_target) + ε·mean(−ln p_v). epsilon is in [0, 1]. Above 0, a forbidden
// token would make the loss infinite, and is an error.
func WithLabelSmoothing(epsilon float64) Option {
	return func(o *head.Options) {
		o.Given |= head.LabelSmoothing
		o.LabelSmoothing = epsilon
	}
}

// WithZLoss makes [CrossEntropy] add weight·logsumexp² to each row's loss, which
// keeps the logits from drifting. weight is not negative.
func WithZLoss(weight float64) Option {
	return func(o *head.Options) {
		o.Given |= head.ZLoss
		o.ZLoss = weight
	}
}

// WithDeviceResult leaves the result of [CandidateLogits] on the op's device, like
// a tensor from [Device.Upload]. On the CPU it changes nothing.
func WithDeviceResult() Option {
	return func(o *head.Options) { o.Given |= head.DeviceResult }
}

// WithRawLogits makes [TopLogProbs] give the logits z in place of log-probabilities.
func WithRawLogits() Option {
	return func(o *head.Options) { o.Given |= head.RawLogits }
}
