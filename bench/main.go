package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/ops/cuda"
)

var tableNames = []string{"forward", "train", "sample", "threads", "model"}

// settings is what the flags ask for.
type settings struct {
	device, kernel string
	operandType    kernel.DType
	pythons, fused []string
	tables         []string
	shapes         []shape
	models         []modelShape
	rows           *regexp.Regexp
	threads        []int
	rounds         int
	compileLimit   time.Duration
}

func (s *settings) onGPU() bool { return s.device == "cuda" }

func main() {
	if err := run(os.Args[1:], os.Stdout, os.Stderr); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(args []string, out, log io.Writer) error {
	cfg, err := parse(args, log)
	if err != nil {
		return err
	}
	d, err := cfg.open()
	if err != nil {
		return err
	}
	r := &report{out: out, log: log, start: time.Now()}
	peers, err := newPeers(cfg, r)
	if err == nil {
		s := suite{settings: cfg, on: d, peers: peers, report: r}
		err = errors.Join(s.run(), peers.close())
	}
	return errors.Join(err, d.Close())
}

func parse(args []string, log io.Writer) (*settings, error) {
	cfg := new(settings)
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(log)
	flags.StringVar(&cfg.device, "device", "cpu", "cpu, or cuda, which is in bfloat16")
	precision := flags.String("precision", "", "of the CPU: float32, the default, or bfloat16, which has no peer")
	flags.StringVar(&cfg.kernel, "kernel", "",
		"a path to force: amx or avx512bf16 in bfloat16, avx512, avx2, neon or portable on the CPU, portable on CUDA")
	flags.Func("python", "an `interpreter` that has PyTorch, as a peer; it may be repeated", func(path string) error {
		cfg.pythons = append(cfg.pythons, path)
		return nil
	})
	fused := flags.String("fused", "",
		"more peers on CUDA, which the first -python must have installed: some of liger, cce and trl")
	tables := flags.String("tables", strings.Join(tableNames, ","), "the tables to print")
	shapes := flags.String("shapes", "",
		"shapes of heads, by name or as NxHxV (default h256,gpt2,decode on the CPU and gpt2,qwen,llama on CUDA)")
	models := flags.String("models", "",
		"whole models, each as LAYERSxHxHEADSxFEEDFORWARDxVxBxT (default those of the device)")
	rows := flags.String("rows", "", "a `regexp` that selects rows by name")
	threads := flags.String("threads", "", "thread counts for the threads table, such as 1,2,4,8,16")
	flags.IntVar(&cfg.rounds, "rounds", 8, "turns of each contender in a row")
	flags.DurationVar(&cfg.compileLimit, "compile-limit", 5*time.Minute,
		"how long to wait for torch.compile on CUDA; 0 leaves it out")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	types := map[string]kernel.DType{"": kernel.Float32, "float32": kernel.Float32, "bfloat16": kernel.BFloat16}
	cfg.operandType = types[*precision]
	switch {
	case flags.NArg() > 0:
		return nil, fmt.Errorf("%q is not a flag: see -h", flags.Arg(0))
	case cfg.device != "cpu" && cfg.device != "cuda":
		return nil, fmt.Errorf("-device is %q, want cpu or cuda", cfg.device)
	case cfg.rounds < 1:
		return nil, fmt.Errorf("-rounds is %d, want at least 1", cfg.rounds)
	case cfg.operandType == 0:
		return nil, fmt.Errorf("-precision is %q, want float32 or bfloat16", *precision)
	case cfg.onGPU() && *precision != "":
		return nil, errors.New("-precision is for -device cpu")
	case cfg.operandType == kernel.BFloat16 && cfg.pythons != nil:
		return nil, errors.New("-python needs -precision float32")
	case cfg.onGPU() && *threads != "":
		return nil, errors.New("-threads is for -device cpu")
	}
	var errs [6]error
	cfg.tables, errs[0] = parseList("-tables", *tables, nil, parseTable)
	cfg.shapes, errs[1] = parseList("-shapes", *shapes, defaultShapes[cfg.device], func(s string) (shape, error) {
		return parseShape(s, defaultShapes[cfg.device])
	})
	cfg.models, errs[2] = parseList("-models", *models, defaultModels[cfg.device], parseModel)
	cfg.threads, errs[3] = parseList("-threads", *threads, nil, parsePositive)
	cfg.rows, errs[4] = regexp.Compile(*rows)
	cfg.fused, errs[5] = parseList("-fused", *fused, nil, parseFused)
	if cfg.fused != nil && (!cfg.onGPU() || cfg.pythons == nil) {
		errs[5] = errors.New("-fused needs -device cuda and -python")
	}
	return cfg, errors.Join(errs[:]...)
}

// parseList reads the items between commas. An empty list means the defaults.
func parseList[T any](name, list string, defaults []T, item func(string) (T, error)) ([]T, error) {
	if list == "" {
		return defaults, nil
	}
	var items []T
	for text := range strings.SplitSeq(list, ",") {
		x, err := item(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		items = append(items, x)
	}
	return items, nil
}

func parseTable(name string) (string, error) {
	if !slices.Contains(tableNames, name) {
		return "", fmt.Errorf("%q is none of %s", name, strings.Join(tableNames, ", "))
	}
	return name, nil
}

func parseFused(name string) (string, error) {
	if _, ok := fusedPeers[name]; !ok {
		return "", fmt.Errorf("%q is none of liger, cce and trl", name)
	}
	return name, nil
}

func parsePositive(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a positive integer", text)
	}
	return n, nil
}

func (s *settings) open() (ops.Device, error) {
	switch {
	case s.onGPU() && s.kernel != "" && s.kernel != "portable":
		return ops.Device{}, fmt.Errorf("-kernel is %q, but only portable can be forced on CUDA", s.kernel)
	case s.onGPU():
		return cuda.Open(cuda.Config{Portable: s.kernel != ""})
	case s.kernel == "" && s.operandType == kernel.BFloat16:
		return ops.CPU(ops.BFloat16)
	case s.kernel == "":
		return ops.Device{}, nil
	}
	backend, err := cpu.NewVariant(s.kernel, s.operandType)
	if err != nil {
		return ops.Device{}, err
	}
	return ops.Device(device.Of(backend)), nil
}
