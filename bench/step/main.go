// Step times a whole step of reinforcement learning through package rl, phase by
// phase, beside transformers and the limit of the hardware. It prints Markdown.
//
//	go run -tags gpu ./bench/step -device cuda -python python3
//	go run -tags gpu ./bench/step -device cuda -rows toy -steps 1000
//	go run ./bench/step -rows smol-short
//
// # The work
//
// A step samples 8 completions for each of 16 prompts of 256 random tokens, at
// temperature 1. A completion has at most 256 tokens, and every 128th id is a stop
// token, so lengths are geometric. Three groups in 8 have equal rewards. One update
// follows, with no KL term. The weights are random and the head is tied. A long
// row has 4 prompts, with lengths and the gap between stop tokens four times as
// large. A short one has 2 prompts of 48 tokens and completions of at most 32.
//
// Each time is the median over the steps after the first two, which compile and
// allocate. A position is one token for every running completion, and its time is
// that of generation, prompts included, over the longest completion's tokens.
// Memory is the most that the device held after any step.
//
// # The limit
//
// The limit reads the weights once for each position, trains only the tokens of
// groups whose rewards differ, at 6 operations for each weight (4 with LoRA), and
// moves 30 bytes for each weight that trains. The flags give the rates.
//
// # LoRA in the shape of Llama 3 8B
//
// The row llama8b is a supervised step on one sequence of 8,192 tokens, with LoRA
// of rank 16 on every linear layer and each block recomputed.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/ops/cuda"
)

// settings is what the flags ask for.
type settings struct {
	device, python     string
	portable           bool
	rows, peers        []string
	steps, tokenBudget int
	bandwidth, rate    float64
}

func main() {
	if err := run(os.Args[1:], os.Stdout, os.Stderr); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "step:", err)
		os.Exit(1)
	}
}

func run(args []string, out, log io.Writer) error {
	cfg, err := parse(args, log)
	if err != nil {
		return err
	}
	r := report{out: out}
	r.header()
	for _, name := range cfg.rows {
		if err := cfg.measure(name, &r, log); err != nil {
			return errors.Join(fmt.Errorf("%s: %w", name, err), r.finish())
		}
	}
	return r.finish()
}

func parse(args []string, log io.Writer) (*settings, error) {
	cfg := new(settings)
	names := slices.Concat(workloadNames(), []string{largeModelRow})
	flags := flag.NewFlagSet("step", flag.ContinueOnError)
	flags.SetOutput(log)
	flags.StringVar(&cfg.device, "device", "cpu", "cpu, in float32, or cuda, in bfloat16")
	flags.BoolVar(&cfg.portable, "portable", false, "rule out the Hopper kernels")
	rows := flags.String("rows", "", "some of "+strings.Join(names, ", ")+" (default smol-short on the CPU, and those that are not short on CUDA)")
	flags.StringVar(&cfg.python, "python", "", "an `interpreter` that has transformers, as a peer")
	peers := flags.String("peers", "qwen:eager,qwen:compiled", "the rows that -python runs, each eager or compiled")
	flags.IntVar(&cfg.steps, "steps", 9, "steps to time")
	flags.IntVar(&cfg.tokenBudget, "token-budget", 0, "rows of a micro-batch (default that of package rl)")
	flags.Float64Var(&cfg.bandwidth, "bandwidth", 3.0e12, "bytes a second, for the limit on CUDA; the default is an H100's")
	flags.Float64Var(&cfg.rate, "rate", 798e12, "operations a second, likewise")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	cfg.rows, cfg.peers = strings.Split(*rows, ","), strings.Split(*peers, ",")
	if *rows == "" && cfg.device == "cuda" {
		cfg.rows = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return strings.HasSuffix(name, "-short") })
	} else if *rows == "" {
		cfg.rows = []string{"smol-short"}
	}
	switch unknown := slices.IndexFunc(cfg.rows, func(name string) bool { return !slices.Contains(names, name) }); {
	case flags.NArg() > 0:
		return nil, fmt.Errorf("%q is not a flag: see -h", flags.Arg(0))
	case cfg.device != "cpu" && cfg.device != "cuda":
		return nil, fmt.Errorf("-device is %q, want cpu or cuda", cfg.device)
	case unknown >= 0:
		return nil, fmt.Errorf("-rows: %q is none of %s", cfg.rows[unknown], strings.Join(names, ", "))
	case cfg.steps < 1:
		return nil, fmt.Errorf("-steps is %d, want at least 1", cfg.steps)
	}
	return cfg, nil
}

// measure gives each row a device of its own, whose memory is all the row's.
func (s *settings) measure(name string, r *report, log io.Writer) error {
	on, err := s.open()
	if err != nil {
		return err
	}
	w, ok := workloadNamed(name)
	if !ok {
		return errors.Join(largeModelStep(on, s.steps, r), on.Close())
	}
	if err := errors.Join(s.ours(w, on, r), on.Close()); err != nil {
		return err
	}
	for _, mode := range []string{"eager", "compiled"} {
		if s.python != "" && slices.Contains(s.peers, name+":"+mode) {
			theirs, err := s.transformers(w, mode, log)
			if err != nil {
				return err
			}
			r.row(name+": transformers, "+mode, theirs)
		}
	}
	return nil
}

// device is an open device, and the seconds that opening it took.
type device struct {
	ops.Device
	opening float64
}

func (s *settings) open() (on device, err error) {
	if s.device == "cuda" {
		on.opening, err = timed(func() (err error) {
			on.Device, err = cuda.Open(cuda.Config{Portable: s.portable})
			return err
		})
	}
	return on, err
}
