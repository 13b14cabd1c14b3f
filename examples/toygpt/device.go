package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/logitless/logitless/dist/mpi"
	"github.com/logitless/logitless/dist/nccl"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/ops/cuda"
)

// deviceFlags makes parse open in.device.
func (in *invocation) deviceFlags() {
	var cfg cuda.Config
	precisions := map[string]cuda.Precision{"": cuda.BFloat16, "bfloat16": cuda.BFloat16, "float32": cuda.Float32}
	name := in.flags.String("device", "cpu", "where to compute: cpu, or in a build with -tags gpu, cuda or cuda:N")
	choose(in, &cfg.Precision, "precision", "", precisions,
		"of the weights and products, by default float32 on the CPU and bfloat16 on a GPU")
	in.then = append(in.then, func() (err error) {
		kind, ordinal, numbered := strings.Cut(*name, ":")
		if numbered {
			cfg.Ordinal, err = strconv.Atoi(ordinal)
		}
		switch {
		case *name == "cpu" && in.value("precision") == "bfloat16":
			in.device, err = ops.CPU(ops.BFloat16)
			return err
		case *name == "cpu":
			return nil
		case kind != "cuda" || err != nil:
			return in.usage("-device is %q, want cpu, cuda or cuda:N", *name)
		}
		in.device, err = cuda.Open(cfg)
		return err
	})
}

// asRank runs a command, alone or as one of mpirun's processes. All but rank 0 keep quiet, except about an error.
func (in *invocation) asRank(name string, command func(*invocation) error) error {
	if !mpi.Launched() {
		return command(in)
	}
	world, err := mpi.Open()
	if err != nil {
		return err
	}
	in.ranks = world
	if world.Rank() > 0 {
		in.stdout, in.stderr = io.Discard, io.Discard
	}
	if world.Size() > 1 && !slices.Contains([]string{"", "pretrain", "sft", "rl"}, name) {
		err = fmt.Errorf("%w: only training runs on several ranks, not %s", errUsage, name)
	} else {
		err = command(in)
	}
	if gpus, connected := in.ranks.(*nccl.Group); connected {
		err = errors.Join(err, gpus.Close())
	}
	// After a failure, Close is what ends the other ranks' wait for this one.
	if closeErr := world.Close(); err == nil {
		return closeErr
	}
	return fmt.Errorf("rank %d: %w", world.Rank(), err)
}

// connectGPUs has gradients go from GPU to GPU, if the ranks have GPUs and the build has NCCL.
func (in *invocation) connectGPUs() error {
	if in.ranks.Size() == 1 || in.value("device") == "cpu" {
		return nil
	}
	gpus, err := nccl.Open(in.ranks, in.device)
	if errors.Is(err, errors.ErrUnsupported) {
		in.logf("gradients pass through the host: a build with -tags gpu,mpi,nccl sends them directly\n")
		return nil
	}
	if err == nil {
		in.ranks = gpus
	}
	return err
}
