package nn

import (
	"fmt"
	"reflect"

	"github.com/logitless/logitless/layer"
)

// snapshot returns a as it is now, since its owner may change it before the model is saved or grown.
func snapshot(a layer.Architecture) layer.Architecture {
	copied, _ := copyOf(a)
	return copied.Interface().(layer.Architecture)
}

// copyOf returns a copy of a, and the settings of that copy: what it points to, or else itself.
func copyOf(a layer.Architecture) (copied, settings reflect.Value) {
	original := reflect.ValueOf(a)
	source := reflect.Indirect(original)
	if !source.IsValid() {
		return original, source
	}
	settings = reflect.New(source.Type()).Elem()
	settings.Set(source)
	cloneSlices(settings)
	if original.Kind() == reflect.Pointer {
		return settings.Addr(), settings
	}
	return settings, settings
}

// cloneSlices gives memory of their own to the exported slices within v.
func cloneSlices(v reflect.Value) {
	switch {
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			cloneSlices(field)
		}
	case v.Kind() == reflect.Slice && v.CanSet() && !v.IsNil():
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
	}
}

func withVocab(a layer.Architecture, vocab int) (layer.Architecture, error) {
	changed, settings := copyOf(a)
	if settings.Kind() == reflect.Struct {
		// Behind an embedded pointer, the field would be a's too.
		field, ok := settings.Type().FieldByName("Vocab")
		for i := range field.Index {
			ok = ok && settings.Type().FieldByIndex(field.Index[:i+1]).Type.Kind() != reflect.Pointer
		}
		if ok && field.Type.Kind() == reflect.Int {
			settings.FieldByIndex(field.Index).SetInt(int64(vocab))
			return changed.Interface().(layer.Architecture), nil
		}
	}
	return nil, fmt.Errorf("the architecture is a %T, want a struct with the field Vocab, or a pointer to one", a)
}
