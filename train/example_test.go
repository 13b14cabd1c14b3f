package train_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/train"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A new model learns to count up to 7.
func ExampleFit() {
	dir, err := os.MkdirTemp("", "run")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	model, err := nn.New(nn.Config{Vocab: 8, Hidden: 16, FeedForward: 16, Layers: 1, Heads: 1,
		Context: 8}, ops.Device{}, 1)
	check(err)

	examples := train.Examples{{IDs: []int{0, 1, 2, 3, 4}}, {IDs: []int{3, 4, 5, 6, 7}}}
	cfg := train.Config{HeldOut: train.Examples{{IDs: []int{2, 3, 4, 5}}}}
	before, after, err := train.Fit(context.Background(), model, examples, cfg, train.Schedule{Steps: 300, Dir: dir})
	check(err)
	fmt.Println(before["eval_loss"] > 2, after["eval_loss"] < 0.2)
	// Output: true true
}
