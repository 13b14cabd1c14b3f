package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/logitless/logitless/nn"
)

const sampleHelp = `Usage: toygpt sample -model FOLDER [flags] [PROMPT]

Prints PROMPT and a continuation of it. Without one it starts from a newline.
With -ids it needs no tokenizer, and prints one {"ids": [...]} for each sample.`

// generatedTogether bounds the completions of one call, and with them the key-value cache.
const generatedTogether = 256

func sampleCommand(in *invocation) error {
	cfg, count := nn.GeneratorConfig{MaxTokens: 200, Temperature: 1}, 1
	dir := in.flags.String("model", "", "checkpoint `folder`")
	ids := in.flags.String("ids", "", "the prompt as token ids, such as 1,403")
	seed := in.flags.Int64("seed", 1, "decides the samples")
	in.count(&count, "count", 1, 4096, "samples")
	in.count(&cfg.MaxTokens, "max-tokens", 1, 1<<17, "the most tokens in a continuation, which also ends with the model's context")
	in.amount(&cfg.Temperature, "temperature", "0 takes the most likely token")
	in.count(&cfg.TopK, "top-k", 0, 1<<24, "draw from so many of the most likely tokens (default all)")
	in.amount(&cfg.TopP, "top-p", "draw from the most likely tokens that hold this much probability (default all)")
	in.require("model")
	in.deviceFlags()
	args, err := in.parse(sampleHelp, 0, 1)
	if err != nil {
		return err
	}
	if *ids != "" && len(args) > 0 {
		return in.usage("give a prompt or -ids, not both")
	}
	model, err := nn.Load(*dir, in.device)
	if err != nil {
		return err
	}
	var (
		request nn.Request
		tokens  tokenizer
	)
	if *ids != "" {
		request.Prompt, err = parseIDs(strings.Split(*ids, ","))
	} else if tokens, err = tokenizerOf(model); err == nil {
		request.Prompt, err = tokens.encode(append(args, "\n")[0])
	}
	if err != nil {
		return err
	}
	seeds := make([]int64, count)
	for i := range seeds {
		seeds[i] = random(*seed, i, "sample").Int64()
	}
	cfg.Stop = model.Config().EndTokens
	generator, err := nn.NewGenerator(model, cfg)
	if err != nil {
		return err
	}
	for request.Seeds = range slices.Chunk(seeds, generatedTogether) {
		completions, err := generator.Generate([]nn.Request{request})
		if err != nil {
			return err
		}
		for _, c := range completions {
			if all := slices.Concat(request.Prompt, c.Tokens); *ids != "" {
				err = json.NewEncoder(in.stdout).Encode(map[string][]int{"ids": all})
			} else {
				_, err = fmt.Fprintln(in.stdout, tokens.decode(all))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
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
