// Step times a whole step of reinforcement learning through package rl, phase by
// phase, beside transformers and the limit of the hardware. It prints Markdown.
//
//	go run -tags gpu ./bench/step -device cuda -python python3
//	go run -tags gpu ./bench/step -device cuda -rows toy -steps 1000
//	go run ./bench/step -python python3
//	go run ./bench/step -precision bfloat16 -decode 1,8,32 -llama llama-batched-bench
//
// # The work
//
// A step samples 8 completions for each of 16 prompts of 256 random tokens, at
// temperature 1. A completion has at most 256 tokens, and every 128th id is a stop
// token, so lengths are geometric. Three groups in 8 have equal rewards. One update
// follows, with no KL term. The weights are random and the head is tied. A long
// row has 4 prompts, with lengths and the gap between stop tokens four times as
// large. A short one, for the CPU, has 4 prompts of 64 tokens, completions of at
// most 48, and no group with equal rewards. That of Qwen3.5-0.8B, hybrid-short, has one prompt.
//
// Each time is the median over the steps after the first two, which compile and
// allocate. A position is one token for every running completion, and its time is
// that of generation, prompts included, over the longest completion's tokens.
// Memory is the most that the device held after any step. On the CPU it is the peak
// of the process during the row, which is known on Linux alone. The digest of a row is
// a checksum of its weights after the last step. With -threads, the first two steps take
// the largest of the counts.
//
// # The limit
//
// The limit reads the weights once for each position, trains only the tokens of
// groups whose rewards differ, at 6 operations for each weight (4 with LoRA), and
// moves 30 bytes for each weight that trains. The flags give the rates of a GPU.
// Those of the CPU are measured: its float32 multiply-adds after each step, and its
// reading of as much memory as the weights take. Its limit of a position is the longer
// of reading the weights and multiplying by them in float32.
//
// # Decoding alone
//
// With -decode, a row times only positions: so many sequences, each with a prompt of its
// own, all run to the longest length. Sampling is included. The peer is llama.cpp's
// llama-batched-bench, which does not sample, on random weights of the same shape and type.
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
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/logitless/logitless/bench/internal/whole"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/ops/cuda"
)

// settings is what the flags ask for.
type settings struct {
	device, precision, kernel, python, llama string
	threads, sequences                       []int
	portable                                 bool
	rows, peers                              []string
	steps, tokenBudget                       int
	bandwidth, rate                          float64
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
	r.header(cfg.sequences != nil)
	if cfg.threads == nil {
		cfg.threads = []int{0}
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, name := range cfg.rows {
		for _, threads := range cfg.threads {
			runtime.GOMAXPROCS(threads)
			if threads > 0 {
				r.suffix = fmt.Sprint(", threads: ", threads)
			}
			if err := cfg.measure(name, &r, log); err != nil {
				return errors.Join(fmt.Errorf("%s: %w", name, err), r.finish())
			}
		}
	}
	return r.finish()
}

func parse(args []string, log io.Writer) (*settings, error) {
	cfg := new(settings)
	names := slices.Concat(workloadNames(), []string{largeModelRow})
	flags := flag.NewFlagSet("step", flag.ContinueOnError)
	flags.SetOutput(log)
	flags.StringVar(&cfg.device, "device", "cpu", "cpu, or cuda, which is in bfloat16")
	flags.StringVar(&cfg.precision, "precision", "", "of the CPU: float32, the default, or bfloat16")
	flags.StringVar(&cfg.kernel, "kernel", "", "a `path` to force on the CPU, such as avx2")
	flags.Func("threads", "repeat each row on the CPU with these `counts`, such as 1,16", countsFlag(&cfg.threads))
	flags.Func("decode", "time decoding alone on the CPU, for these `counts` of sequences", countsFlag(&cfg.sequences))
	flags.StringVar(&cfg.llama, "llama", "", "the `program` llama-batched-bench, as the peer of -decode")
	flags.BoolVar(&cfg.portable, "portable", false, "rule out the Hopper kernels")
	rows := flags.String("rows", "", "some of "+strings.Join(names, ", ")+
		" (default smol-short on the CPU, and those that are not short on CUDA)")
	flags.StringVar(&cfg.python, "python", "", "an `interpreter` that has transformers, as a peer")
	peers := flags.String("peers", "qwen:eager,qwen:compiled,smol-short:eager,hybrid-short:eager",
		"the rows that -python runs, each eager, compiled or trl")
	flags.IntVar(&cfg.steps, "steps", 9, "steps to time")
	flags.IntVar(&cfg.tokenBudget, "token-budget", 0,
		"rows of a micro-batch (default that of package rl, and one group for smol-lora-short)")
	flags.Float64Var(&cfg.bandwidth, "bandwidth", 3.0e12,
		"bytes a second, for the limit on CUDA; the default is an H100's")
	flags.Float64Var(&cfg.rate, "rate", 798e12, "operations a second, likewise")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	cfg.rows = strings.Split(*rows, ",")
	cfg.peers = strings.Split(*peers, ",")
	if *rows == "" && cfg.device == "cuda" {
		cfg.rows = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return strings.HasSuffix(name, "-short")
		})
	} else if *rows == "" {
		cfg.rows = []string{"smol-short"}
	}
	switch unknown := slices.IndexFunc(cfg.rows, func(name string) bool { return !slices.Contains(names, name) }); {
	case flags.NArg() > 0:
		return nil, fmt.Errorf("%q is not a flag: see -h", flags.Arg(0))
	case cfg.device != "cpu" && cfg.device != "cuda":
		return nil, fmt.Errorf("-device is %q, want cpu or cuda", cfg.device)
	case cfg.device == "cuda" && (cfg.precision+cfg.kernel != "" || cfg.threads != nil || cfg.sequences != nil):
		return nil, errors.New("-precision, -kernel, -threads and -decode are for -device cpu")
	case !slices.Contains([]string{"", "float32", "bfloat16"}, cfg.precision):
		return nil, fmt.Errorf("-precision is %q, want float32 or bfloat16", cfg.precision)
	case unknown >= 0:
		return nil, fmt.Errorf("-rows: %q is none of %s", cfg.rows[unknown], strings.Join(names, ", "))
	case cfg.steps < 1:
		return nil, fmt.Errorf("-steps is %d, want at least 1", cfg.steps)
	}
	return cfg, nil
}

func countsFlag(counts *[]int) func(string) error {
	return func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			n, err := strconv.Atoi(text)
			if err != nil || n < 1 {
				return fmt.Errorf("%q is not a positive integer", text)
			}
			*counts = append(*counts, n)
		}
		return nil
	}
}

func (s *settings) bfloat16() bool { return s.device == "cuda" || s.precision == "bfloat16" }

// weightBytes returns the size of the weights that products read.
func (s *settings) weightBytes(w workload) float64 {
	if s.bfloat16() {
		return 2 * w.weights()
	}
	return 4 * w.weights()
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
	if s.sequences != nil {
		return s.decode(w, on, r)
	}
	if err := errors.Join(s.ours(w, on, r), on.Close()); err != nil {
		return err
	}
	for _, mode := range []string{"eager", "compiled", "trl"} {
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
	if s.device == "cpu" {
		on.Device, err = s.openCPU()
		return on, err
	}
	on.opening, err = whole.Timed(func() (err error) {
		on.Device, err = cuda.Open(cuda.Config{Portable: s.portable})
		return err
	})
	return on, err
}
