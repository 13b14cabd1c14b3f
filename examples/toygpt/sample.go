package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/tokenizer"
)

const sampleHelp = `Usage: toygpt sample -model MODEL [flags] [PROMPT]

Prints PROMPT and a continuation of it. Without one it starts from a newline.
With -chat, PROMPT is a user's message, and only the reply is printed.
With -ids it needs no tokenizer, and prints one {"ids": [...]} for each sample.`

func sampleCommand(in *invocation) error {
	var prompt []int
	s, count := newSpeaker(in), 1
	ids := in.flags.String("ids", "", "the prompt as token ids, such as 1,403")
	in.check("ids", "ids such as 1,403", func() bool { return json.Unmarshal([]byte("["+*ids+"]"), &prompt) == nil })
	chat := in.flags.Bool("chat", false, "reply to PROMPT, through the model's chat template")
	in.count(&count, "count", 1, 4096, "samples")
	in.needs("-chat beside it", func() bool { return *chat }, "system")
	in.needs("none beside -ids", func() bool { return *ids == "" }, "stop")
	args, err := in.parse(sampleHelp, 0, 1)
	switch {
	case err != nil:
		return err
	case *ids != "" && len(args) > 0:
		return in.usage("give a prompt or -ids, not both")
	case *chat && len(args) == 0:
		return in.usage("-chat needs a message to reply to")
	}
	load := in.loadWithTokenizer
	if *ids != "" {
		load = in.load
	}
	if err := s.open(load); err != nil {
		return err
	}
	var echo string
	switch {
	case *chat:
		prompt, err = s.tokens.EncodeChat(append(s.opening(), userSays(args[0])), tokenizer.ChatOptions{})
	case *ids == "":
		echo = append(args, "\n")[0]
		prompt, err = s.tokens.EncodePrompt(echo)
		if joined, _ := s.tokens.Encode(" the", tokenizer.Bare); len(joined) < 3 && strings.HasSuffix(echo, " ") {
			in.warn("the prompt ends in a space, which this tokenizer joins to the next word: the model may derail")
		}
	}
	if err != nil {
		return err
	}
	if count > 1 || *ids != "" {
		return s.printAll(prompt, echo, count)
	}
	_, err = s.stream(prompt, echo)
	return err
}

// printAll draws the completions together, and then prints them.
func (s *speaker) printAll(prompt []int, echo string, count int) error {
	request := nn.Request{Prompt: prompt}
	for range count {
		request.Seeds = append(request.Seeds, s.seeds.Int64())
	}
	completions, err := s.generator.GenerateContext(s.in.ctx, []nn.Request{request})
	for i := 0; i < len(completions) && err == nil; i++ {
		switch ids := completions[i].Tokens; {
		case s.tokens == nil:
			err = writeLine(s.in.stdout, map[string][]int{"ids": slices.Concat(prompt, ids)})
		case echo == "":
			_, err = fmt.Fprintln(s.in.stdout, s.tokens.Decode(ids, tokenizer.SkipSpecial))
		default:
			_, err = fmt.Fprintln(s.in.stdout, echo+s.tokens.DecodeAfter(prompt, ids, tokenizer.SkipSpecial))
		}
	}
	return err
}
