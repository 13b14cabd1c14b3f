package models_test

import (
	"fmt"
	"log"

	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func Example() {
	shape := models.Qwen3{Vocab: 256, Hidden: 64, FeedForward: 128, Layers: 2, Heads: 4, KVHeads: 2, HeadDim: 32,
		Context: 512, TiedHead: true}
	model, err := nn.Build(shape, ops.Device{}, 1)
	if err != nil {
		log.Fatal(err)
	}
	weight, err := model.Weight("model.layers.1.self_attn.q_proj.weight")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(model.Names()), weight.Shape())
	// Output: 24 (128, 64)
}
