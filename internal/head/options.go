package head

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// Kind is a set of options.
type Kind uint16

// The options, in the order of their names below.
const (
	Temperature Kind = 1 << iota
	RowTemperature
	Workspace
	Device
	Mask
	IgnoreIndex
	Candidates
	TopK
	TopP
	RowTopP
	RawLogits
	Sharded
	LabelSmoothing
	ZLoss
	DeviceResult

	// Common is what every op on a head honours.
	Common  = Temperature | RowTemperature | Workspace | Device | Mask | Sharded
	Filters = TopK | TopP | RowTopP
)

var optionNames = [...]string{
	"WithTemperature", "WithRowTemperature", "WithWorkspace", "WithDevice", "WithMask", "WithIgnoreIndex",
	"WithCandidates", "WithTopK", "WithTopP", "WithRowTopP", "WithRawLogits", "WithShard",
	"WithLabelSmoothing", "WithZLoss", "WithDeviceResult",
}

// String names the first option of the set.
func (k Kind) String() string { return optionNames[bits.TrailingZeros16(uint16(k))] }

// Options is what a list of ops.Option sets.
type Options struct {
	Given Kind

	Temperature, TopP, LabelSmoothing, ZLoss  float64
	Workspace, IgnoreIndex, TopK              int
	RowTemperature, Mask, Candidates, RowTopP *gorgonia.Node
	Device                                    device.Handle
	Shard                                     Shard
}

// Collect applies opts, of which the last wins, and refuses any that is not honoured.
func Collect[Option ~func(*Options)](opts []Option, honoured Kind) (Options, error) {
	o := Options{Temperature: 1, TopP: 1}
	for i, opt := range opts {
		if opt == nil {
			return o, fmt.Errorf("option %d is nil", i)
		}
		opt(&o)
	}
	switch refused := o.Given &^ honoured; {
	case refused&Filters != 0 && honoured&RawLogits == 0:
		return o, fmt.Errorf("option %v is for Sample, LinearLogProbNoGrad and TopLogProbs only", refused&Filters)
	case refused != 0:
		return o, fmt.Errorf("option %v is not honoured here", refused)
	case o.Has(Temperature) && o.Has(RowTemperature):
		return o, errors.New("both WithTemperature and WithRowTemperature are given")
	case o.Has(TopP) && o.Has(RowTopP):
		return o, errors.New("both WithTopP and WithRowTopP are given")
	case o.Has(Workspace) && o.Workspace <= 0:
		return o, fmt.Errorf("workspace is %d bytes, want a positive size", o.Workspace)
	case !(o.LabelSmoothing >= 0 && o.LabelSmoothing <= 1):
		return o, fmt.Errorf("label smoothing is %v, want a value in [0, 1]", o.LabelSmoothing)
	case !(o.ZLoss >= 0 && o.ZLoss <= 1e12):
		return o, fmt.Errorf("the z-loss's weight is %v, want a value from 0 to 1e12", o.ZLoss)
	}
	return o, checkTopP(o.TopP)
}

// Has reports whether any option of the set was given.
func (o *Options) Has(k Kind) bool { return o.Given&k != 0 }

// Backend returns where an op computes: on the device that was given, or else where its operands live.
func (o *Options) Backend(operands ...*gorgonia.Node) kernel.Backend {
	if o.Has(Device) {
		return o.Device.Backend()
	}
	return graph.DeviceOf(operands...).Backend()
}

// CheckSampling checks the settings of a draw that is made without a graph.
func CheckSampling(temperature float64, topK int, topP float64, vocab int) error {
	return cmp.Or(checkTemperature(temperature, true), checkTopK(topK, vocab), checkTopP(topP))
}

func checkTopK(k, vocab int) error {
	if k >= 0 && k <= vocab {
		return nil
	}
	return fmt.Errorf("top-k is %d, want 0 (for all) to the vocabulary's %d", k, vocab)
}

func checkTopP(p float64) error {
	if p > 0 && p <= 1 {
		return nil
	}
	return fmt.Errorf("top-p is %v, want a value in (0, 1]", p)
}

// Kernels multiply the scale, the softcap and the temperature together in float32,
// which these bounds keep from overflowing or vanishing.
const factors = "a value from 1e-12 to 1e12"

func isFactor(x float64) bool { return x >= 1e-12 && x <= 1e12 }

func checkTemperature(t float64, greedyAllowed bool) error {
	switch {
	case t == 0 && greedyAllowed:
		return nil
	case t == 0:
		return errors.New("temperature is 0, which only Sample takes (as argmax)")
	case isFactor(t):
		return nil
	}
	return fmt.Errorf("temperature is %v, want %s", t, factors)
}
