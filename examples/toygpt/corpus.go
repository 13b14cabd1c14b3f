package main

import (
	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/train"
)

const textColumnUsage = "the `field` that holds a row's document (default text)"

const vocabularyHelp = `Usage: toygpt vocabulary -size N -out FOLDER [flags] FILE...

Trains a byte-level BPE tokenizer on a corpus, as pretrain reads it. The tokenizer has
a chat template and its tokens. Give the FOLDER to pretrain or sft, as -tokenizer.`

func vocabularyCommand(in *invocation) error {
	size := 4096
	in.count(&size, "size", 1, 1<<20, "tokens in the vocabulary")
	out := in.flags.String("out", "", "`folder` for the tokenizer's files")
	column := in.flags.String("text-column", "", textColumnUsage)
	in.require("out")
	files, err := in.parse(vocabularyHelp, 1, many)
	if err != nil {
		return err
	}
	tokens, err := tokenizer.Train(in.ctx, data.Documents(*column, files...), tokenizer.TrainConfig{Size: size})
	if err != nil {
		return withColumnFlag(err)
	}
	return tokens.Save(*out)
}

const pretrainHelp = `Usage: toygpt pretrain -out FOLDER [flags] FILE...

Trains a model to predict the next token of a corpus: files or folders of text, JSON
Lines or Parquet. They are encoded once, into a cache, and their end is held out.`

func pretrainCommand(in *invocation) error {
	var text data.CorpusConfig
	cfg := train.Config{Method: train.Pretraining}
	t, source := newTraining(in, train.Pretraining, 0), newModelSource(in)
	source.declareNew(in)
	in.count(&cfg.Batch, "batch", 0, 1<<16, "windows in a step (default 16)")
	in.count(&text.Window, "window", 0, many, "the most tokens in a window (default the model's context)")
	in.flags.StringVar(&text.Column, "text-column", "", textColumnUsage)
	in.require("out")
	files, err := in.parse(pretrainHelp, 1, many)
	if err != nil {
		return err
	}
	m, err := source.open(in, t.seed)
	if err != nil {
		return err
	}
	text.Tokenizer, text.Model = m.tokens, m.Config()
	corpus, err := data.OpenCorpus(in.ctx, text, files...)
	if err != nil {
		return withColumnFlag(err)
	}
	defer func() { _ = corpus.Close() }() // it is only read
	in.logf("the corpus has %d tokens\n", corpus.Tokens)
	cfg.HeldOut, cfg.TokenBytes = train.Spread(corpus.HeldOut, max(256, 4*cfg.Batch)), m.tokens.ByteLengths()
	before, after, err := t.fit("pretrain", m, corpus.Train, cfg)
	if err != nil {
		return err
	}
	in.printf("bits per byte: %.3f -> %.3f\n", before["eval_bits_per_byte"], after["eval_bits_per_byte"])
	in.printf("validation loss: %.3f -> %.3f\n", before["eval_loss"], after["eval_loss"])
	return nil
}
