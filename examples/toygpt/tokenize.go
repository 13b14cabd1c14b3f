package main

import (
	"errors"

	"github.com/logitless/logitless/examples/toygpt/internal/codec"
	"github.com/logitless/logitless/examples/toygpt/internal/records"
	"github.com/logitless/logitless/hub"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/tokenizer"
)

const tokenizeHelp = `Usage: toygpt tokenize -model MODEL [flags] FILE

Reads one {"text": "..."} or {"messages": [...]} from each line of FILE, and writes
one {"ids": [...]} for each. Messages go through the chat template, which then
opens the assistant's turn. Only the tokenizer's files are needed.`

func tokenizeCommand(in *invocation) error {
	var options tokenizer.ChatOptions
	name := in.flags.String("model", "", modelUsage)
	in.flags.BoolVar(&options.TrustMessages, "trust-messages", false, "read a special token's name in a message as that token, as transformers does; otherwise it stays text")
	in.require("model")
	files, err := in.parse(tokenizeHelp, 1, 1)
	if err != nil {
		return err
	}
	dir, err := hub.Tokenizer(in.ctx, *name, downloads(in.stderr))
	if err != nil {
		return err
	}
	metadata, _ := nn.ReadMetadata(dir) // only a built-in tokenizer needs the weights' file
	tokens, err := openTokenizer(*name, metadata)
	if err != nil {
		return err
	}
	texts, err := records.Map(files[0], func(r records.Record) ([]int, error) { return tokenize(tokens, r, options) })
	for i := 0; i < len(texts) && err == nil; i++ {
		err = writeIDs(in.stdout, texts[i])
	}
	return err
}

func tokenize(tokens codec.Codec, r records.Record, options tokenizer.ChatOptions) ([]int, error) {
	switch {
	case r.Has("text") && r.Has("messages"):
		return nil, errors.New(`it has both "text" and "messages", want one of them`)
	case r.Has("text"):
		text, err := r.Text("text")
		if err != nil {
			return nil, err
		}
		return tokens.Encode(text)
	case r.Has("messages"):
		messages, err := readMessages(r, "messages")
		if err != nil {
			return nil, err
		}
		return tokens.EncodeChat(messages, options)
	}
	return nil, errors.New(`it has neither "text" nor "messages"`)
}
