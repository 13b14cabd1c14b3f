package main

import (
	"fmt"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/hub"
	"github.com/logitless/logitless/tokenizer/builtin"
	"github.com/logitless/logitless/train"
)

const tokenizeHelp = `Usage: toygpt tokenize -model MODEL [flags] FILE...

Reads one {"text": "..."} or {"messages": [...]} from each line of FILE, and writes one
{"ids": [...]} for each. Messages go through the chat template, which then opens the
assistant's turn. With -mask it reads tasks, and writes each sequence that sft would
train on, with a "mask" that is 1 for a trained token. Only the tokenizer is needed.`

func tokenizeCommand(in *invocation) error {
	e := newEncoder(in)
	name := in.flags.String("model", "", modelUsage)
	masked := in.flags.Bool("mask", false, "write what sft would train on")
	in.flags.BoolVar(&e.LastTurn, "last-turn", false, "train only the assistant's last turn of each chat")
	in.flags.BoolVar(&e.Options.TrustMessages, "trust-messages", false, "a special token's name is that token")
	in.needs("-mask beside it", func() bool { return *masked }, "last-turn", "answer-column")
	in.require("model")
	files, err := in.parse(tokenizeHelp, 1, many)
	if err != nil {
		return err
	}
	if _, err := hub.Tokenizer(in.ctx, *name, downloads(in.stderr)); err != nil {
		return err
	}
	if e.Tokenizer, err = builtin.Load(*name); err != nil {
		return err
	}
	if *masked {
		return withColumnFlag(in.writeMasked(e, files))
	}
	texts, err := e.IDs(data.Read(files...))
	for i := 0; i < len(texts) && err == nil; i++ {
		err = writeLine(in.stdout, map[string][]int{"ids": append([]int{}, texts[i]...)}) // [] for none, not null
	}
	return err
}

func (in *invocation) writeMasked(e *data.Encoder, files []string) error {
	examples, err := e.Examples(data.Read(files...))
	for i := 0; err == nil && i < examples.Len(); i++ {
		var sequences []train.Example
		sequences, err = examples.Item(i)
		for j := 0; j < len(sequences) && err == nil; j++ {
			_, err = fmt.Fprintln(in.stdout, sequences[j])
		}
	}
	return err
}
