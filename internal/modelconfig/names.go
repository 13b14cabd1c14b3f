package modelconfig

import (
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
)

// HeadName is what transformers calls the head of every family.
const HeadName = "lm_head.weight"

// NormalizeNames gives stored tensors the names that the architecture has for them. Of a
// multimodal checkpoint, which it reports, it leaves the text model alone.
func NormalizeNames(a layer.Architecture, weights *checkpoint.Tensors) (multimodal bool, err error) {
	family, _ := models.FamilyOf(a)
	if family.Multimodal != "" {
		multimodal, err = TextModel(weights)
	}
	if family.Rename == nil || err != nil {
		return multimodal, err
	}
	return multimodal, weights.Rename(family.Rename)
}

// The text model's place in a multimodal one: in transformers' memory, and in published files.
const (
	textPrefix       = "model.language_model."
	storedTextPrefix = "language_model."
)

// TextModel names the tensors of a multimodal model, or of its adapter, as those of a text model, and
// passes over the rest. It reports whether they were such, and otherwise changes nothing.
func TextModel(weights *checkpoint.Tensors) (bool, error) {
	isText := func(name string) bool {
		return strings.HasPrefix(name, textPrefix) || strings.HasPrefix(name, storedTextPrefix)
	}
	if !slices.ContainsFunc(weights.Names(), isText) {
		return false, nil
	}
	return true, weights.Rename(func(name string) string {
		if rest, ok := strings.CutPrefix(name, textPrefix); ok {
			return "model." + rest
		}
		if isText(name) || strings.HasPrefix(name, "lm_head.") {
			return strings.TrimPrefix(name, storedTextPrefix)
		}
		return ""
	})
}

// WithinMultimodal returns the name that a text model's layer or tensor has in a multimodal model.
func WithinMultimodal(name string) string {
	if rest, ok := strings.CutPrefix(name, "model."); ok {
		return textPrefix + rest
	}
	return name
}

// Tie leaves a tied head under the embedding's name alone. Writers keep either name, or both.
func Tie(weights *checkpoint.Tensors, embedding string) {
	head, hasHead := weights.ByName[HeadName]
	table, hasTable := weights.ByName[embedding]
	if hasHead && (!hasTable || checkpoint.Equal(table, head)) {
		delete(weights.ByName, HeadName)
		weights.ByName[embedding] = head
	}
}
