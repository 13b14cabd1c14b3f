package data_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/tokenizer"
)

func ExampleEncoder_Examples() {
	tok, err := tokenizer.Load("../tokenizer/testdata/sentencepiece")
	if err != nil {
		log.Fatal(err)
	}
	config := nn.Config{Vocab: tok.Size(), Context: 128} // or a loaded model's Config()

	encoder := data.Encoder{Tokenizer: tok, Model: config}
	examples, err := encoder.Examples(data.Read("testdata/chats.jsonl"))
	if err != nil {
		log.Fatal(err)
	}

	sequences, err := examples.Item(0)
	if err != nil {
		log.Fatal(err)
	}
	var trained []int
	for i, id := range sequences[0].IDs {
		if sequences[0].Mask[i] {
			trained = append(trained, id)
		}
	}
	fmt.Println(tok.Decode(trained))
	// Output: Blue </s> Grey </s>
}

func ExampleEncoder_Tasks() {
	tok, err := tokenizer.Load("../tokenizer/testdata/sentencepiece")
	if err != nil {
		log.Fatal(err)
	}
	encoder := data.Encoder{Tokenizer: tok, Chat: true}
	tasks, err := encoder.Tasks(data.Objects("sums", []byte(`{"prompt": "4+1?", "answer": 5}`)))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tok.Decode(tasks[0].Prompt), tasks[0].Answer)
	// Output: <s> [INST] 4+1? [/INST] 5
}

func ExampleOpenCorpus() {
	tok, err := tokenizer.Load("../tokenizer/testdata/bytelevel")
	if err != nil {
		log.Fatal(err)
	}
	cache, err := os.MkdirTemp("", "tokens")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(cache) }()

	config := data.CorpusConfig{Tokenizer: tok, Window: 4, CacheDir: cache}
	corpus, err := data.OpenCorpus(context.Background(), config, "../tokenizer/testdata/corpus.txt")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = corpus.Close() }()

	window, err := corpus.Train.Item(0)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tok.Decode(window[0].IDs))
	// Output: <|endoftext|>The river
}
