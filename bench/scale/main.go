// Scale times generation and training at real lengths, beside vLLM, torch.compile and the limit
// of the hardware. It prints Markdown.
//
//	go run -tags gpu ./bench/scale -vllm vllm/bin/python -python python3
//	go run -tags gpu ./bench/scale -portable 'decode 1.5b 1 256 256' 'step 1.5b+lora 16 256 1024'
//
// # Rows
//
// Each argument is a row, and without any it runs those of docs/step.md.
//
//	sample SHAPE PROMPTS TOKENS MOST   8 completions for each prompt, of uneven length
//	decode SHAPE PROMPTS TOKENS MOST   one completion of MOST tokens for each prompt
//	step   SHAPE PROMPTS TOKENS MOST   sample, and then an update of package rl
//	train  SHAPE SEQUENCES TOKENS      a supervised step with AdamW
//
// A shape is a Llama with a tied head and random weights: 124m has the sizes of GPT-2, 0.5b and
// 1.5b those of Qwen2.5, and 0.6b and 4b those of Qwen3. Only hybrid is no Llama: it is Qwen3.5-0.8B.
// With "+lora" a shape has an adapter of rank 16.
// Prompts are random tokens, and sampling is at temperature 1. Uneven lengths are geometric, with
// a mean of half of MOST before they are cut there. In a step, 3 groups in 8 have equal rewards.
//
// Each time is the median of -repeats runs, after one that compiles and allocates. That one has
// completions of at most 256 tokens.
//
// # Peers
//
// vLLM takes sample and decode. It is told the length that each of our completions had, and
// returns no log-probabilities, while ours are included. torch.compile takes train, with float32
// weights, bfloat16 products, each layer and the loss compiled, and cuDNN's attention where it
// applies. It takes no hybrid, and neither takes an adapter. A peer runs after our rows of the same
// shape, alone on the card.
//
// # The limit
//
// The limit is on paper, from the rates that the flags give. Prompts and training take their
// products and causal attention at the peak rate, and AdamW moves 30 bytes for each weight. A
// position reads the weights and the cache once, with a group's prompt once for all its completions,
// and reads and writes each state of the delta rule, unless its products take longer.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/ops/cuda"
)

// settings is what the flags ask for.
type settings struct {
	rows                 []row
	device, python, vllm string
	portable             bool
	repeats              int
	peak                 rates
	log                  io.Writer
}

func main() {
	if err := run(os.Args[1:], os.Stdout, os.Stderr); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(1)
	}
}

func parse(args []string, log io.Writer) (*settings, error) {
	s := &settings{log: log}
	flags := flag.NewFlagSet("scale", flag.ContinueOnError)
	flags.SetOutput(log)
	flags.StringVar(&s.device, "device", "cuda", "cuda, which is in bfloat16, or cpu")
	flags.BoolVar(&s.portable, "portable", false, "time each row without the Hopper kernels too")
	flags.StringVar(&s.python, "python", "", "an `interpreter` that has PyTorch, as the peer of train")
	flags.StringVar(&s.vllm, "vllm", "", "an `interpreter` that has vLLM, as the peer of sample and decode")
	flags.IntVar(&s.repeats, "repeats", 3, "runs to time")
	flags.Float64Var(&s.peak.bytes, "bandwidth", 3.0e12, "bytes a second, for the limit; the default is an H100's")
	flags.Float64Var(&s.peak.operations, "rate", 650e12, "operations a second, likewise")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	switch {
	case s.device != "cpu" && s.device != "cuda":
		return nil, fmt.Errorf("-device is %q, want cpu or cuda", s.device)
	case s.device == "cpu" && (s.portable || s.vllm != ""):
		return nil, errors.New("-portable and -vllm are for -device cuda")
	case s.repeats < 1:
		return nil, fmt.Errorf("-repeats is %d, want at least 1", s.repeats)
	}
	texts := flags.Args()
	if len(texts) == 0 {
		texts = defaultRows
	}
	for _, text := range texts {
		r, err := parseRow(text)
		if err != nil {
			return nil, fmt.Errorf("row %q: %w", text, err)
		}
		s.rows = append(s.rows, r)
	}
	return s, nil
}

func run(args []string, out, log io.Writer) error {
	s, err := parse(args, log)
	if err != nil {
		return err
	}
	const header = "| Row | Tokens a second | GiB | Ours, ms | Portable | Peer | Limit |\n" +
		"|---|---|---|---|---|---|---|\n"
	if _, err := io.WriteString(out, header); err != nil {
		return err
	}
	for rest := s.rows; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].sharesPeer(rest[0]) {
			n++
		}
		if err := s.compare(rest[:n], out); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

// compare prints rows that one process of a peer can take, since vLLM needs a minute to start.
// If the peer fails, our own times are printed all the same.
func (s *settings) compare(rows []row, out io.Writer) (err error) {
	ours, portable := make([]outcome, len(rows)), make([]outcome, len(rows))
	for i, r := range rows {
		ours[i], err = s.measure(r, false)
		if err == nil && s.portable {
			portable[i], err = s.measure(r, true)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", r.text, err)
		}
	}
	theirs, peerErr := s.peer(rows, ours)
	for i, r := range rows {
		o := ours[i]
		_, err := fmt.Fprintf(out, "| %s | %.0f | %.1f | %s | %s | %s | %s |\n",
			r.text, o.tokens/o.seconds, o.bytes/(1<<30), milliseconds(o.seconds),
			milliseconds(portable[i].seconds), milliseconds(theirs[i]), milliseconds(r.limit(o.lengths, s.peak)))
		if err != nil {
			return err
		}
	}
	return peerErr
}

// milliseconds leaves out a time of 0, which was not taken.
func milliseconds(seconds float64) string {
	if seconds == 0 {
		return "–"
	}
	return fmt.Sprintf("%.1f", 1e3*seconds)
}

// measure gives each row a device of its own, whose memory is all the row's.
func (s *settings) measure(r row, portable bool) (outcome, error) {
	if s.device == "cpu" {
		return r.measure(ops.Device{}, s.repeats)
	}
	gpu, err := cuda.Open(cuda.Config{Portable: portable})
	if err != nil {
		return outcome{}, err
	}
	o, err := r.measure(gpu, s.repeats)
	return o, errors.Join(err, gpu.Close())
}
