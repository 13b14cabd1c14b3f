package modelconfig

import (
	"maps"
	"regexp"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
)

// HeadName is what transformers calls the head of every family.
const HeadName = "lm_head.weight"

// buffers are constants that older releases of transformers saved beside the weights.
var buffers = regexp.MustCompile(`\.rotary_emb\.inv_freq$|^transformer\.h\.\d+\.attn\.(masked_)?bias$`)

// NormalizeNames gives a published model's tensors the names that package models has for them.
func NormalizeNames(a layer.Architecture, weights *checkpoint.Tensors) error {
	_, isGPT2 := a.(models.GPT2)
	err := weights.Rename(func(name string) string {
		if first, _, _ := strings.Cut(name, "."); isGPT2 && (first == "h" || first == "wte" || first == "wpe" || first == "ln_f") {
			return "transformer." + name
		}
		return name
	})
	maps.DeleteFunc(weights.ByName, func(name string, _ checkpoint.Stored) bool { return a != nil && buffers.MatchString(name) })
	return err
}

// Tie leaves a tied head under the embedding's name alone. Writers keep either name, or both.
func Tie(weights *checkpoint.Tensors, embedding string) {
	head, hasHead := weights.ByName[HeadName]
	if table, hasTable := weights.ByName[embedding]; hasHead && (!hasTable || checkpoint.Equal(table, head)) {
		delete(weights.ByName, HeadName)
		weights.ByName[embedding] = head
	}
}
