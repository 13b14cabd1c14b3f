package nn_test

import (
	"fmt"
	"log"
	"os"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// A published model gets an adapter, which is saved and resumed.
func ExampleLoad() {
	dir := must(os.MkdirTemp("", "adapter"))
	defer func() { _ = os.RemoveAll(dir) }()
	name := "../testdata/models/qwen3" // or a name on the hub, such as "Qwen/Qwen3-0.6B"

	model := must(nn.Load(name, ops.Device{}))
	if err := model.AddLoRA(nn.LoRA{Rank: 4, Targets: []string{"q_proj", "v_proj"}}); err != nil {
		log.Fatal(err)
	}
	optimizer := must(nn.NewAdamW(model, nn.DefaultAdamW(1e-4)))

	// Train here. Then:
	model.Metadata["epoch"] = "1"
	if err := model.Save(dir, nn.SaveConfig{Optimizer: optimizer}); err != nil {
		log.Fatal(err)
	}
	model, optimizer, err := nn.Resume(dir, ops.Device{}, nn.DefaultAdamW(1e-4))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(model.Metadata["epoch"], optimizer.Steps(), model.Trainable()[0])
	// Output: 1 0 model.layers.0.self_attn.q_proj.lora_A.weight
}
