package rl

import (
	"encoding/binary"
	"errors"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/train"
)

// reference is the model of the KL term. Its Model is nil if there is no such term.
// One that follows the policy is a [train.State].
type reference struct {
	train.Scorer
	policy *nn.Model
	copied bool // whether it has weights of its own

	firstDigest string

	weights []byte // the tensors that train, as they were when it last followed the policy
}

func newReference(policy *nn.Model, cfg Config) (r *reference, err error) {
	r = &reference{policy: policy, copied: true}
	r.Temperature = cfg.Sampling.Temperature
	r.TokenBudget = cfg.TokenBudget
	switch given := cfg.Reference; {
	case !(cfg.Loss.Beta > 0):
		r.copied = false
	case given == policy:
		err = errors.New("Config.Reference is the policy itself: leave it nil for a frozen copy")
	case given != nil && given.Config().Vocab != policy.Config().Vocab:
		const format = "the reference has a vocabulary of %d, but the policy has %d"
		err = fmt.Errorf(format, given.Config().Vocab, policy.Config().Vocab)
	case given != nil:
		r.Model = given
	default:
		err = r.takePolicy()
	}
	return r, err
}

// takePolicy makes the reference what the policy is now. If that is the base of a new
// adapter, which will never change, it needs no copy.
func (r *reference) takePolicy() error {
	isBase, err := r.policy.AdapterIsIdentity()
	if err != nil {
		return err
	}
	r.copied = !isBase || !r.policy.TrainsAdapterOnly()
	r.Scorer = train.Scorer{Temperature: r.Temperature, TokenBudget: r.TokenBudget} // frees the old copy first
	if r.copied {
		r.Model, err = r.policy.Frozen()
	} else {
		r.Model, err = r.policy.WithoutAdapter()
	}
	return err
}

// digest identifies the reference as it was when it was first asked, wherever it has followed the policy since.
func (r *reference) digest() (_ string, err error) {
	switch {
	case r.firstDigest != "":
	case r.copied:
		r.firstDigest, err = train.DigestOfWeights(r.Model, r.Model.Names())
	default:
		r.firstDigest = "that of the adapter's base"
	}
	return r.firstDigest, err
}

// follow moves the reference to the policy.
func (r *reference) follow() (err error) {
	if r.weights, err = readTrainable(r.policy); err != nil {
		return err
	}
	return r.takePolicy()
}

func (r *reference) MarshalBinary() ([]byte, error) { return r.weights, nil }

// UnmarshalBinary lends the policy the saved weights for a moment, since a frozen copy cannot be changed.
func (r *reference) UnmarshalBinary(weights []byte) error {
	if len(weights) == 0 {
		return nil
	}
	current, err := readTrainable(r.policy)
	if err != nil {
		return err
	}
	err = writeTrainable(r.policy, weights)
	if err == nil {
		err = r.follow()
	}
	return errors.Join(err, writeTrainable(r.policy, current))
}

func readTrainable(model *nn.Model) (data []byte, err error) {
	for _, name := range model.Trainable() {
		var weight *tensor.Dense
		if weight, err = model.Weight(name); err != nil {
			return nil, err
		}
		if data, err = binary.Append(data, binary.LittleEndian, weight.Float32s()); err != nil {
			return nil, err
		}
	}
	return data, nil
}

func writeTrainable(model *nn.Model, data []byte) error {
	for _, name := range model.Trainable() {
		weight, err := model.Weight(name)
		if err != nil {
			return err
		}
		n, err := binary.Decode(data, binary.LittleEndian, weight.Float32s())
		if err != nil {
			return err
		}
		data = data[n:]
		if err := model.SetWeight(name, weight); err != nil {
			return err
		}
	}
	return nil
}
