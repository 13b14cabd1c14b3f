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
	name := in.flags.String("device", "cpu", "where to compute: cpu, cuda or cuda:N; a GPU needs a build with -tags gpu")
	choose(in, &cfg.Precision, "precision", "bfloat16",
		map[string]cuda.Precision{"bfloat16": cuda.BFloat16, "float32": cuda.Float32}, "of the weights and products; the CPU's default is float32")
	in.then = append(in.then, func() (err error) {
		kind, ordinal, numbered := strings.Cut(*name, ":")
		if numbered {
			cfg.Ordinal, err = strconv.Atoi(ordinal)
		}
		switch {
		case *name == "cpu" && in.given("precision") && cfg.Precision == cuda.BFloat16:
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

func (in *invocation) onGPU() bool { return in.value("device") != "cpu" }
