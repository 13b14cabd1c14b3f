package main

import (
	"strconv"
	"strings"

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
