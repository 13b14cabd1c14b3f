package main

import (
	"bufio"
	"io"
	"os"

	"github.com/logitless/logitless/tokenizer"
)

const chatHelp = `Usage: toygpt chat -model MODEL [flags]

Replies to each line of standard input, and keeps the conversation. End with Ctrl-D.`

var stdin io.Reader = os.Stdin

func userSays(text string) tokenizer.Message { return tokenizer.Message{Role: "user", Content: text} }

func chatCommand(in *invocation) error {
	s := newSpeaker(in)
	if _, err := in.parse(chatHelp, 0, 0); err != nil {
		return err
	}
	if err := s.open(in.loadWithTokenizer); err != nil {
		return err
	}
	messages, lines := s.opening(), bufio.NewScanner(stdin)
	lines.Buffer(nil, 16<<20)
	for in.logf("> "); lines.Scan(); in.logf("> ") {
		if lines.Text() == "" {
			continue
		}
		messages = append(messages, userSays(lines.Text()))
		prompt, err := s.tokens.EncodeChat(messages, tokenizer.ChatOptions{})
		for first := len(s.opening()); len(prompt) > s.Config().Context*3/4 && len(messages) > first+1; {
			in.warn("the context is nearly full, so the model forgets the oldest turn")
			messages = append(messages[:first], messages[first+2:]...)
			prompt, err = s.tokens.EncodeChat(messages, tokenizer.ChatOptions{})
		}
		if err != nil {
			return err
		}
		reply, err := s.stream(prompt, "")
		if err != nil {
			return err
		}
		messages = append(messages, s.tokens.ParseReply(prompt, reply, tokenizer.ChatOptions{}))
	}
	in.logf("\n")
	return lines.Err()
}
