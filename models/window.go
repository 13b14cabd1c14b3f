package models

import (
	"cmp"
	"maps"
	"slices"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/layer"
)

// The values of the key layer_types.
const (
	fullAttention     = "full_attention"
	windowedAttention = "sliding_attention"
)

// allButEvery marks each of so many layers but every nth.
func allButEvery(n, layers int) (marks []bool) {
	for i := range min(layers, maxCount) {
		marks = append(marks, (i+1)%n != 0)
	}
	return marks
}

// attendingEvery shortens a hybrid's period of n layers, so that its last layer attends if no other would.
// transformers cannot keep a cache for a model without attention.
func (c Llama) attendingEvery(n int) int { return min(n, c.Layers) }

// marksFor returns a list with an entry for each layer. nil means all but every nth.
func (c Llama) marksFor(b *layer.Builder, field string, marks []bool, n int) []bool {
	if marks != nil && len(marks) != c.Layers {
		b.Errorf("%s has %d entries, want one for each of the %d layers", field, len(marks), c.Layers)
	} else if marks != nil {
		return marks
	}
	return allButEvery(n, c.Layers)
}

// window returns 0 for one that covers the context.
func (c Llama) window() int {
	if c.Window >= c.Context {
		return 0
	}
	return c.Window
}

// forLayer returns the settings of one layer, in a family in which only some have the
// window. Those have a base of their own for the rotary angles, and no scaling.
func (c Llama) forLayer(windowed bool, windowTheta float64) Llama {
	if windowed {
		c.RopeTheta = cmp.Or(windowTheta, c.RopeTheta)
		c.RopeScaling = RopeScaling{}
	} else {
		c.Window = 0
	}
	return c
}

// noWindow refuses a config with a window that is shorter than its context.
func (k *Keys) noWindow(context int) {
	if !k.Reading() {
		return
	}
	var window int
	optional(k, "sliding_window", &window)
	if window != 0 && window < context {
		k.Errorf("sliding_window is %d, which is not supported in this family: attention sees all %d positions",
			window, context)
	}
	var kinds []string
	Value(k, "layer_types", &kinds)
	if i := slices.IndexFunc(kinds, func(kind string) bool { return kind != fullAttention }); i >= 0 {
		k.Errorf("layer_types has %.40q, which is not supported in this family: want %q", kinds[i], fullAttention)
	}
}

// layerTypes ties that key to marks on the layers that are of one kind, and not full attention.
func (k *Keys) layerTypes(marks *[]bool, marked string, fallback []bool) {
	if k.Reading() || *marks == nil {
		*marks = fallback
	}
	var kinds []string
	for _, has := range *marks {
		kinds = append(kinds, map[bool]string{false: fullAttention, true: marked}[has])
	}
	Value(k, "layer_types", &kinds)
	*marks = []bool{}
	for _, kind := range kinds {
		if kind != fullAttention && kind != marked {
			k.Errorf("layer_types has %.40q, which is not supported", kind)
		}
		*marks = append(*marks, kind == marked)
	}
	if len(kinds) != len(fallback) {
		k.Errorf("layer_types has %d entries, want one for each of the %d layers", len(kinds), len(fallback))
	}
}

// twoRopes is rope for a family with two kinds of layer, whose rope_parameters has an entry for
// each in transformers 5. When it is read, both fields start as the family's defaults.
func (k *Keys) twoRopes(c *Llama, windowTheta *float64) {
	if k.Reading() {
		k.flattenRopes(windowTheta)
	}
	full := k.rope(&c.RopeTheta, c.RopeTheta, c.scalingKeys)
	if !k.Reading() {
		windowed := checkpoint.Object{}
		checkpoint.Set(windowed, "rope_type", "default")
		checkpoint.Set(windowed, "rope_theta", cmp.Or(*windowTheta, c.RopeTheta))
		both := map[string]checkpoint.Object{fullAttention: full, windowedAttention: windowed}
		Value(k, "rope_parameters", &both)
	}
}

// flattenRopes reads the theta of the layers with the window, and leaves the settings of the others for rope.
func (k *Keys) flattenRopes(windowTheta *float64) {
	var both, full, windowed, scaling checkpoint.Object
	Value(k, "rope_parameters", &both)
	for _, kind := range slices.Sorted(maps.Keys(both)) {
		if kind != fullAttention && kind != windowedAttention {
			k.Errorf("rope_parameters has %.40q, want only %q and %q", kind, fullAttention, windowedAttention)
		}
	}
	k.within("rope_parameters", both, func(inner *Keys) {
		Value(inner, fullAttention, &full)
		Value(inner, windowedAttention, &windowed)
	})
	k.within("rope_parameters", windowed, func(inner *Keys) {
		inner.Only("rope_type", "default")
		inner.Number("rope_theta", windowTheta, *windowTheta)
	})

	Value(k, "rope_scaling", &scaling)
	if scaling["type"] != nil && scaling["rope_type"] == nil {
		k.Errorf(`rope_scaling has "type" and no "rope_type": rename it, since transformers 5 passes it over here`)
	}
	// In these families transformers 5 lays rope_scaling over rope_parameters, and does not choose between them.
	merged := checkpoint.ReadKeys(full).Rest
	maps.Copy(merged, scaling)
	key := "rope_parameters"
	if len(full) == 0 {
		key = "rope_scaling"
	}
	checkpoint.Set(k.Rest, key, merged)
}
