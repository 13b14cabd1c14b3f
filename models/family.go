// Package models holds the families of published models, one to a file, written with
// package layer alone. Their tensors have the names that transformers gives them.
//
// A family of your own is written in the same way, and given to [Register].
package models

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/logitless/logitless/layer"
)

// Architecture is a pointer to a struct that holds the settings of one model of a family.
type Architecture interface {
	layer.Architecture

	// Keys ties the settings to the keys of config.json, for reading and for writing.
	Keys(k *Keys)

	// Sizes returns the settings that the family has in common with Llama, with their defaults.
	Sizes() Llama
}

// Family is a kind of model that transformers knows.
type Family struct {
	Type    string   // its model_type in config.json
	Classes []string // what the key architectures may name; the first is written

	// New returns a model of the given sizes, with the family's usual values for the other settings.
	New func(sizes Llama) Architecture

	// Rename, if set, gives a stored tensor the name that the architecture has for it, or "" to pass it over.
	Rename func(stored string) string

	// Multimodal, if set, is the model_type of checkpoints that hold such a model as their text model.
	Multimodal string

	// AdaptsWhole says that transformers' AutoModelForCausalLM loads all of such a checkpoint, and not
	// only its text model. An adapter on it then gives its layers the names that they have in the whole.
	AdaptsWhole bool
}

var registry = struct {
	sync.RWMutex
	families map[string]Family
}{families: map[string]Family{}}

// Register makes a family known to nn.Load, nn.New and nn.Model.Save.
func Register(f Family) error {
	if f.Type == "" || len(f.Classes) == 0 || f.New == nil {
		return errors.New("models.Register: a Family needs a Type, Classes and New")
	}
	if f.reads("logitless") {
		return errors.New(`models.Register: the model_type "logitless" is that of models of no family`)
	}
	a := f.New(Llama{})
	if v := reflect.ValueOf(a); v.Kind() != reflect.Pointer || v.IsNil() {
		return fmt.Errorf("models.Register: New of %s returns a %T, want a pointer that is not nil", f.Type, a)
	}
	registry.Lock()
	defer registry.Unlock()
	for _, other := range registry.families {
		if other.reads(f.Type) || other.reads(f.Multimodal) || other.makes(reflect.TypeOf(a)) {
			return fmt.Errorf("models.Register: %s, a %T, has the name or the Go type of the family %s",
				f.Type, a, other.Type)
		}
	}
	registry.families[f.Type] = f
	return nil
}

func (f Family) reads(modelType string) bool {
	return modelType != "" && (modelType == f.Type || modelType == f.Multimodal)
}

func (f Family) makes(t reflect.Type) bool { return reflect.TypeOf(f.New(Llama{})) == t }

// Families returns the Type of each registered family, sorted.
func Families() []string {
	registry.RLock()
	defer registry.RUnlock()
	return slices.Sorted(maps.Keys(registry.families))
}

func find(matches func(Family) bool) (Family, bool) {
	registry.RLock()
	defer registry.RUnlock()
	for _, f := range registry.families {
		if matches(f) {
			return f, true
		}
	}
	return Family{}, false
}

// Lookup returns the family of a model_type. Its error lists the families that there are.
func Lookup(modelType string) (Family, error) {
	f, ok := find(func(f Family) bool { return f.reads(modelType) })
	if !ok {
		return f, fmt.Errorf("%.40q, which is not supported: want one of %q", modelType, Families())
	}
	return f, nil
}

// FamilyOf returns the family of a, which may be a struct or a pointer to one, and a copy
// of a. The copy is nil if a is of no registered family.
func FamilyOf(a layer.Architecture) (Family, Architecture) {
	value := reflect.Indirect(reflect.ValueOf(a))
	if !value.IsValid() {
		return Family{}, nil
	}
	copied := reflect.New(value.Type())
	copied.Elem().Set(value)
	f, ok := find(func(f Family) bool { return f.makes(copied.Type()) })
	if !ok {
		return f, nil
	}
	return f, copied.Interface().(Architecture)
}
