package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/logitless/logitless/examples/toygpt/internal/codec"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/tokenizer"
)

const sampleHelp = `Usage: toygpt sample -model MODEL [flags] [PROMPT]

Prints PROMPT and a continuation of it. Without one it starts from a newline.
With -chat, PROMPT is a user's message, and only the reply is printed.
With -ids it needs no tokenizer, and prints one {"ids": [...]} for each sample.`

// sampledTogether is how many completions are drawn before they are printed.
const sampledTogether = 256

// samplingFlags declares the flags that sample and rl share.
func (in *invocation) samplingFlags(cfg *nn.GeneratorConfig) {
	in.count(&cfg.TopK, "top-k", 0, 1<<24, "draw from so many of the most likely tokens (default all)")
	in.amount(&cfg.TopP, "top-p", "draw from the most likely tokens that hold this much probability; 0, the default, keeps every token (for the most likely one, use sample -temperature 0)")
	in.count(&cfg.CacheTokens, "cache-tokens", 0, many, "the most tokens in the key-value cache; completions that do not fit wait their turn (default a third of the host's memory; on a GPU, no bound)")
	in.then = append(in.then, func() error {
		if in.given("top-p") && cfg.TopP == 0 {
			in.warnf("-top-p 0 keeps every token; for the most likely one, use sample -temperature 0")
		}
		return nil
	})
}

// sampler prints the completions of one prompt.
type sampler struct {
	in     *invocation
	model  model
	prompt []int
	echo   string // printed before each completion
}

func sampleCommand(in *invocation) error {
	cfg, count := nn.GeneratorConfig{MaxTokens: 200, Temperature: 1}, 1
	name := in.flags.String("model", "", modelUsage)
	ids := in.flags.String("ids", "", "the prompt as token ids, such as 1,403")
	chat := in.flags.Bool("chat", false, "reply to PROMPT, through the model's chat template")
	system := in.flags.String("system", "", "a system `message` before PROMPT")
	seed := in.flags.Int64("seed", 1, "decides the samples")
	in.count(&count, "count", 1, 4096, "samples")
	in.count(&cfg.MaxTokens, "max-tokens", 1, 1<<17, "the most tokens in a continuation, which also ends with the model's context")
	in.amount(&cfg.Temperature, "temperature", "0 takes the most likely token")
	in.samplingFlags(&cfg)
	in.needs("-chat beside it", func() bool { return *chat }, "system")
	in.require("model")
	in.deviceFlags()
	args, err := in.parse(sampleHelp, 0, 1)
	s := sampler{in: in}
	switch {
	case err != nil:
		return err
	case *ids != "" && len(args) > 0:
		return in.usage("give a prompt or -ids, not both")
	case *chat && len(args) == 0:
		return in.usage("-chat needs a message to reply to")
	case *ids != "":
		err = s.fromIDs(*name, *ids)
	case *chat:
		err = s.fromMessage(*name, *system, args[0])
	default:
		err = s.fromText(*name, append(args, "\n")[0])
	}
	if err != nil {
		return err
	}
	seeds := make([]int64, count)
	for i := range seeds {
		seeds[i] = random(*seed, i, "sample").Int64()
	}
	cfg.Stop = s.model.stopTokens()
	in.boundCache(s.model, &cfg)
	if count == 1 && s.model.tokens != nil {
		return s.stream(cfg, seeds)
	}
	return s.printAll(cfg, seeds)
}

func (s *sampler) fromIDs(name, list string) (err error) {
	if s.prompt, err = parseIDs(strings.Split(list, ",")); err == nil {
		s.model, err = s.in.loadModel(name)
	}
	return err
}

func (s *sampler) fromText(name, text string) (err error) {
	if s.model, err = s.in.loadWithTokenizer(name); err == nil {
		s.prompt, err = s.in.encodePrompt(s.model.tokens, text)
	}
	s.echo = text
	return err
}

func (s *sampler) fromMessage(name, system, text string) (err error) {
	messages := []tokenizer.Message{{Role: "user", Content: text}}
	if s.in.given("system") {
		messages = slices.Insert(messages, 0, tokenizer.Message{Role: "system", Content: system})
	}
	if s.model, err = s.in.loadWithTokenizer(name); err == nil {
		s.prompt, err = s.model.tokens.EncodeChat(messages, tokenizer.ChatOptions{})
	}
	return err
}

// context returns the tokens that the printed text goes on from: none for a reply.
func (s *sampler) context() []int {
	if s.echo == "" {
		return nil
	}
	return s.prompt
}

// stream prints one completion as its tokens are drawn.
func (s *sampler) stream(cfg nn.GeneratorConfig, seeds []int64) error {
	var writeErr error
	pending, text := s.echo, s.model.tokens.NewStream(s.context())
	write := func(more string) {
		_, err := io.WriteString(s.in.stdout, pending+more)
		pending, writeErr = "", cmp.Or(writeErr, err)
	}
	cfg.OnToken = func(_, token int) { write(text.Next(token)) }
	generator, err := nn.NewGenerator(s.model.Model, cfg)
	if err != nil {
		return err
	}
	if _, err := generator.GenerateContext(s.in.ctx, []nn.Request{{Prompt: s.prompt, Seeds: seeds}}); err != nil {
		return err
	}
	write(text.Flush() + "\n")
	return writeErr
}

func (s *sampler) printAll(cfg nn.GeneratorConfig, seeds []int64) error {
	generator, err := nn.NewGenerator(s.model.Model, cfg)
	if err != nil {
		return err
	}
	for seeds := range slices.Chunk(seeds, sampledTogether) {
		completions, err := generator.GenerateContext(s.in.ctx, []nn.Request{{Prompt: s.prompt, Seeds: seeds}})
		if err != nil {
			return err
		}
		for _, c := range completions {
			if s.model.tokens == nil {
				err = writeIDs(s.in.stdout, slices.Concat(s.prompt, c.Tokens))
			} else {
				_, err = fmt.Fprintln(s.in.stdout, s.echo+codec.Decode(s.model.tokens, s.context(), c.Tokens))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func writeIDs(w io.Writer, ids []int) error {
	return json.NewEncoder(w).Encode(map[string][]int{"ids": append([]int{}, ids...)}) // [] for none, not null
}

func parseIDs(texts []string) ([]int, error) {
	ids := make([]int, len(texts))
	for i, text := range texts {
		var err error
		if ids[i], err = strconv.Atoi(strings.TrimSpace(text)); err != nil {
			return nil, fmt.Errorf("id %.40q at position %d is not a whole number", text, i)
		}
	}
	return ids, nil
}
