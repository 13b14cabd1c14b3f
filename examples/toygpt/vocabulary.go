package main

import (
	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/tokenizer"
)

const vocabularyHelp = `Usage: toygpt vocabulary -size N -out FOLDER [flags] FILE...

Trains a byte-level BPE tokenizer on a corpus, as pretrain reads it. The tokenizer has
a chat template and its tokens. Give the FOLDER to pretrain or sft, as -tokenizer.`

func vocabularyCommand(in *invocation) error {
	size := 4096
	in.count(&size, "size", 1, 1<<20, "tokens in the vocabulary")
	out := in.flags.String("out", "", "`folder` for the tokenizer's files")
	column := in.flags.String("text-column", "", "the `field` that holds a row's document (default text)")
	in.require("out")
	files, err := in.parse(vocabularyHelp, 1, many)
	if err != nil {
		return err
	}
	tokens, err := tokenizer.Train(in.ctx, data.Documents(*column, files...), size)
	if err != nil {
		return withColumnFlag(err)
	}
	return tokens.Save(*out)
}
