// Finetune teaches a published model a file of chats, with logs and checkpoints. Run it again to resume.
//
//	go run ./examples/finetune HuggingFaceTB/SmolLM2-135M-Instruct chats.jsonl runs/tuned
package main

import (
	"context"
	"log"
	"os"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/train"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: finetune MODEL FILE FOLDER")
	}
	schedule := train.Schedule{Dir: os.Args[3], SaveEvery: 100, Resume: true}
	model := must(nn.Load(os.Args[1], ops.Device{}))
	encoder := data.Encoder{Tokenizer: must(tokenizer.Load(os.Args[1])), Model: model.Config()}
	encoder.Options.Date = must(schedule.Date())
	chats := must(encoder.Examples(data.Read(os.Args[2])))
	if _, _, err := train.Fit(context.Background(), model, chats, train.Config{}, schedule); err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
